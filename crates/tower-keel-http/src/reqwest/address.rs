//! Giving a request a member's URL, and keeping credentials out of the URLs that are shown.

use std::any::Any;

use http::{Extensions, HeaderName};
use reqwest::{Request, Url};
use tower_keel_core::BoxError;

use crate::{
    endpoint::{Base, InvalidRequest, Readdress},
    message::{HttpRequest, HttpResponse},
};

/// The URL that an `EndpointLayer` gave the request, less the base's query, as an extension of the response.
#[derive(Clone)]
pub(super) struct SentTo {
    url: Url,
    /// How many bytes of its path are the base URL's.
    base_length: usize,
}

impl SentTo {
    pub(super) fn find(response: &impl HttpResponse) -> Option<&Url> {
        response.head().extensions.get().map(|Self { url, .. }| url)
    }

    /// Members with different base paths have one file under the same such path.
    pub(super) fn path_below_base<'u>(&self, reached: &'u Url) -> Option<&'u str> {
        let path = reached.path().strip_prefix(self.url.path().get(..self.base_length)?)?;
        (reached.origin() == self.url.origin()).then_some(path)
    }
}

/// On a request whose credentials an `EndpointLayer` has removed, the headers that it was told to pass.
#[derive(Clone)]
pub(crate) struct Forwarded(pub(crate) Vec<HeaderName>);

impl Readdress for Request {
    fn query(&self) -> Option<&str> {
        self.url().query()
    }

    fn any_body(&mut self) -> Option<&mut dyn Any> {
        Some(self.body_mut().as_mut()?)
    }

    fn readdress(&mut self, base: &Base) -> Result<Extensions, InvalidRequest> {
        let url = base.url(self.method(), self.url().path(), self.url().query())?;
        let mut url: Url = url.parse().map_err(|_| InvalidRequest::Path)?;
        let base_length = url.path().len().saturating_sub(self.url().path().len());
        *self.url_mut() = url.clone();
        filter_query(&mut url, &|query| base.rest_of(query));
        base.set_headers(self);
        if let Some(names) = base.forwarded_headers() {
            self.with_extensions(|extensions| extensions.insert(Forwarded(names.into())));
        }
        let mut extensions = Extensions::new();
        extensions.insert(SentTo { url, base_length });
        Ok(extensions)
    }
}

pub(super) fn filter_query(url: &mut Url, filter: &dyn Fn(&str) -> String) {
    let kept = url.query().map(filter);
    url.set_query(kept.as_deref().filter(|kept| !kept.is_empty()));
}

/// Takes the parts that may hold a credential out of the URL in `error`, if that is reqwest's, boxed or not.
pub(crate) fn hide_credentials(error: &mut dyn Any) {
    let error = match error.is::<BoxError>() {
        true => error.downcast_mut::<BoxError>().and_then(|boxed| boxed.downcast_mut()),
        false => error.downcast_mut(),
    };
    if let Some(url) = error.and_then(reqwest::Error::url_mut) {
        url.set_query(None);
        url.set_fragment(None);
        // These fail only for a URL that can't have a user.
        _ = (url.set_username(""), url.set_password(None));
    }
}
