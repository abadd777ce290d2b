//! Where a request is going, whose it is, and what kind of request it is.

use std::{borrow::Cow, mem, sync::Arc, time::Duration};

use http::{Extensions, HeaderMap, HeaderValue, Request, header::COOKIE};
use tower_keel_core::{
    Priority,
    internal::{digest::digest, protocol::UnreadKind},
    protocol::{Host, Target},
};

use crate::{
    Client, Http, Server,
    prompt::{Asked, LazyPrompt, guess_tokens},
    vendor::{CREDENTIAL_HEADERS, CREDENTIAL_PARAMETER, MODEL_COLLECTIONS},
};

impl<B, Bodies> Target<Request<B>> for Http<Client, Bodies> {
    const HAS_HOSTS: bool = true;

    fn host<'r>(&self, request: &'r Request<B>) -> Option<Host<'r>> {
        host_of(request.uri())
    }

    fn credential(&self, request: &Request<B>) -> Option<u64> {
        Some(credential(request.headers(), request.uri().query()))
    }

    fn kind<'r>(&self, request: &'r Request<B>, _: Option<&'r str>) -> Option<Cow<'r, str>> {
        let model =
            LazyPrompt::find(request.extensions()).and_then(|it| it.read().model.as_deref());
        Some(path_and_model(request.uri().path(), model))
    }

    fn unread_kind(&self, request: &mut Request<B>) -> Option<UnreadKind> {
        let (prompt, uri) =
            (Arc::clone(LazyPrompt::find(request.extensions())?), request.uri().clone());
        Some(Box::new(move || path_and_model(uri.path(), prompt.read().model.as_deref()).into()))
    }

    fn tokens(&self, request: &Request<B>) -> u64 {
        let path = request.uri().path();
        let size = match request.extensions().get() {
            Some(Asked::InMemory(prompt, estimate)) => {
                return prompt.tokens(path, estimate.as_deref());
            }
            Some(Asked::Streamed { size }) => *size,
            None => None,
        };
        guess_tokens(request.method(), path, request.headers(), size)
    }

    fn method<'r>(&self, request: &'r Request<B>) -> &'r str {
        request.method().as_str()
    }

    fn path<'r>(&self, request: &'r Request<B>) -> &'r str {
        request.uri().path()
    }

    fn priority(&self, request: &mut Request<B>, trusted_header: Option<&str>) -> Option<Priority> {
        priority_of(request.extensions(), request.headers(), trusted_header)
    }

    fn refresh_deadline(&self, request: &mut Request<B>, time_left: Duration) {
        self.settings().refresh_deadline(request, time_left);
    }
}

/// For a service that makes its own request.
impl<S, Bodies> Target<()> for Http<S, Bodies> {}

// On a server the host is whatever the client says, so it must not choose a circuit.
impl<B, Bodies> Target<Request<B>> for Http<Server, Bodies> {
    fn credential(&self, request: &Request<B>) -> Option<u64> {
        let (headers, query) = (request.headers(), request.uri().query());
        // A browser's session is in its cookies.
        let cookies = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
        Some(digest(credentials(headers, query).chain(cookies)))
    }

    /// The method and the route: axum's, or else the file's if that is the whole path, or else a guess.
    /// A guess may hold a secret, so it comes after a `?`.
    fn kind<'r>(&self, request: &'r Request<B>, listed: Option<&'r str>) -> Option<Cow<'r, str>> {
        let path = request.uri().path();
        let known = listed.filter(|route| route.matches('/').count() == path.matches('/').count());
        #[cfg(feature = "axum")]
        let known = request.extensions().get().map(axum::extract::MatchedPath::as_str).or(known);
        let route = known.map_or_else(|| format!("?{}", guess_route(path)).into(), Cow::Borrowed);
        Some(format!("{} {route}", request.method()).into())
    }

    fn path<'r>(&self, request: &'r Request<B>) -> &'r str {
        request.uri().path()
    }

    fn priority(&self, request: &mut Request<B>, trusted_header: Option<&str>) -> Option<Priority> {
        priority_of(request.extensions(), request.headers(), trusted_header)
    }

    fn refresh_deadline(&self, request: &mut Request<B>, time_left: Duration) {
        self.settings().refresh_deadline(request, time_left);
    }
}

/// What `Target::priority` gives for a request with these parts.
pub fn priority_of(
    extensions: &Extensions,
    headers: &HeaderMap,
    trusted_header: Option<&str>,
) -> Option<Priority> {
    extensions.get().copied().or_else(|| {
        let name = headers.get(trusted_header?)?.as_bytes().trim_ascii();
        Priority::ALL.into_iter().find(|it| name.eq_ignore_ascii_case(it.as_str().as_bytes()))
    })
}

#[inline]
pub(crate) fn host_of(uri: &http::Uri) -> Option<Host<'_>> {
    let (scheme, authority) = (uri.scheme_str().unwrap_or("http"), uri.authority()?);
    // Most are a name alone, and are spared the slow search for their parts. The range has `:`, `@` and the capitals.
    let is_plain = !authority.as_str().bytes().any(|byte| (b':'..=b'Z').contains(&byte));
    Some(match is_plain && matches!(scheme, "http" | "https") {
        true => Host::new(scheme, authority.as_str(), None).in_lowercase(),
        false => Host::new(scheme, authority.host(), authority.port_u16()),
    })
}

pub(crate) fn path_and_model<'r>(path: &'r str, model: Option<&str>) -> Cow<'r, str> {
    let path = without_ids(path);
    match model {
        Some(name) => [&path, "[", name, "]"].concat().into(),
        None => path,
    }
}

/// `path` with `{id}` for each segment that looks like one. Unlike a server's guess, this leaves a doubtful
/// one as it is, since it may name a model or a region that has a limit of its own.
fn without_ids(path: &str) -> Cow<'_, str> {
    const LONGEST_NAME: usize = 24;
    let is_id = |before: &str, name: &str| {
        let digits = name.bytes().filter(u8::is_ascii_digit).count();
        let is_odd = name.len() > LONGEST_NAME || name.contains(['@', '%']);
        (digits > 2 || digits > 0 && digits == name.len() || is_odd)
            && !MODEL_COLLECTIONS.contains(&before)
    };
    // Google's APIs put a verb after a colon.
    let names =
        path.split('/').map(|segment| segment.split_at(segment.find(':').unwrap_or(segment.len())));
    let parts = names.scan("", |before, (name, verb)| {
        Some((is_id(mem::replace(before, name), name), name, verb))
    });
    if !parts.clone().any(|(is_id, ..)| is_id) {
        return path.into();
    }
    let parts = parts.map(|(is_id, name, verb)| [if is_id { "{id}" } else { name }, verb].concat());
    parts.collect::<Vec<_>>().join("/").into()
}

/// The same in every process, so that a fleet agrees on the key.
pub(crate) fn credential(headers: &HeaderMap, query: Option<&str>) -> u64 {
    digest(credentials(headers, query))
}

fn credentials<'r>(
    headers: &'r HeaderMap,
    query: Option<&'r str>,
) -> impl Iterator<Item = &'r [u8]> {
    let headers = CREDENTIAL_HEADERS.iter().flat_map(|name| headers.get_all(name));
    // In AWS's signatures, what follows the first comma differs for each request.
    let headers = headers.filter_map(|value| value.as_bytes().split(|&byte| byte == b',').next());
    let mut parameters = query.unwrap_or_default().split('&');
    let parameter = parameters.find(|parameter| parameter.starts_with(CREDENTIAL_PARAMETER));
    headers.chain(parameter.map(str::as_bytes))
}

/// `path` with `{id}` for each segment that does not look like a word or a version.
fn guess_route(path: &str) -> String {
    const LONGEST_WORD: usize = 20;
    let is_word = |segment: &str| {
        let is_version =
            segment.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
        let is_letter = |byte: u8| byte.is_ascii_alphabetic() || b"-_.".contains(&byte);
        is_version || segment.len() <= LONGEST_WORD && segment.bytes().all(is_letter)
    };
    path.split('/')
        .map(|segment| if is_word(segment) { segment } else { "{id}" })
        .collect::<Vec<_>>()
        .join("/")
}
