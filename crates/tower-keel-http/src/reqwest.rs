//! reqwest's own types. A round trip through the `http` crate's would lose the response's URL.

use reqwest::{Request, Response};
use tower_keel_core::protocol::{Host, NextAttempt, Repeatable, Replay, RequestHost};

use crate::{Http, ResponseHead, message::HttpResponse, replay::SavedRequest};

impl HttpResponse for Response {
    fn head(&self) -> ResponseHead<'_> {
        ResponseHead {
            status: self.status(),
            headers: self.headers(),
            extensions: self.extensions(),
        }
    }
}

impl Replay<Request> for Http {
    type Saved = SavedRequest<Request, ()>;

    fn save(&self, request: &mut Request) -> Option<Self::Saved> {
        let repeatable = self.settings().repeatable(request.method());
        Some(SavedRequest { head: Some(request.try_clone()?), body: (), repeatable })
    }

    fn repeatable(&self, saved: &Self::Saved) -> Repeatable {
        saved.repeatable
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Request> {
        if next.is_last { saved.head.take() } else { saved.head.as_ref()?.try_clone() }
    }
}

impl RequestHost<Request> for Http {
    fn host<'r>(&self, request: &'r Request) -> Option<Host<'r>> {
        let url = request.url();
        Some(Host::new(url.scheme(), url.host_str()?, url.port()))
    }
}
