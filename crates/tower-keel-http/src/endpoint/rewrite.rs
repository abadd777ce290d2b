//! Reading a request's body whole, and giving the request another of the same type.
//!
//! Members with and without a model must have one type, and an endpoint takes any body. So those that we can make
//! anew are told apart with `Any`.

use std::{any::Any, convert::identity, mem};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{
    HeaderMap,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use http_body::Body;
use http_body_util::{
    BodyExt, Empty, Full, Limited,
    combinators::{BoxBody, UnsyncBoxBody},
};
use tower_keel_core::BoxError;

use super::{Base, InvalidRequest, Readdress};
use crate::{ReplayBody, body::Erased, vendor};

/// Above the largest request of any vendor.
const LONGEST_STREAM: usize = 128 << 20;

pub(super) struct Reading {
    pub(super) whole: BoxFuture<'static, Result<Bytes, InvalidRequest>>,
    put_back: fn(&mut dyn Any, Bytes) -> Option<()>,
}

impl Reading {
    /// Takes the body out of `request`, if it may be JSON.
    pub(super) fn start(request: &mut impl Readdress) -> Result<Option<Self>, InvalidRequest> {
        // A stream of another type may be large or endless. What is in memory is tried whatever its label.
        let may_be_json = may_be_json(request.headers_mut());
        let Some(body) = request.any_body().filter(|it| !it.is::<()>() && !it.is::<Empty<Bytes>>())
        else {
            return Ok(None);
        };
        #[cfg(feature = "reqwest")]
        let is_in_memory = body.downcast_ref().and_then(reqwest::Body::as_bytes).is_some();
        macro_rules! bodies {
            ($($(#[$cfg:meta])* $kind:ty: if $is_read:expr, $open:expr, $close:expr;)+) => {$(
                $(#[$cfg])*
                if let Some(body) = body.downcast_mut::<$kind>() {
                    let put_back = |body: &mut dyn Any, bytes: Bytes| {
                        body.downcast_mut().map(|body: &mut $kind| *body = $close(bytes))
                    };
                    return Ok($is_read.then(|| Self { whole: read($open(mem::take(body))), put_back }));
                }
            )+};
        }
        bodies! {
            String: if true, Full::from, |it: Bytes| String::from_utf8_lossy(&it).into();
            Vec<u8>: if true, Full::from, Vec::from;
            Bytes: if true, Full::new, identity;
            Full<Bytes>: if true, identity, Full::new;
            ReplayBody: if may_be_json, identity, |it| ReplayBody::new(full(it));
            BoxBody<Bytes, BoxError>: if may_be_json, identity, |it| full(it).boxed();
            UnsyncBoxBody<Bytes, BoxError>: if may_be_json, identity, |it| full(it).boxed_unsync();
            #[cfg(feature = "axum")]
            axum::body::Body: if may_be_json, identity, axum::body::Body::from;
            #[cfg(feature = "reqwest")]
            reqwest::Body: if may_be_json || is_in_memory, identity, reqwest::Body::from;
        }
        if may_be_json { Err(InvalidRequest::BodyType) } else { Ok(None) }
    }

    /// Gives `request` the body that it had, `old`, with the model of the `base`.
    pub(super) fn finish(&self, request: &mut impl Readdress, old: Bytes, base: &Base) {
        let needs_model = vendor::generates(request.path());
        let new = base.models.as_ref().and_then(|models| models.apply(&old, needs_model));
        if let Some(new) = &new {
            let headers = request.headers_mut();
            headers.get_mut(CONTENT_LENGTH).into_iter().for_each(|it| *it = new.len().into());
            ["content-digest", "content-md5", "repr-digest"]
                .into_iter()
                .for_each(|it| _ = headers.remove(it));
        }
        let bytes = new.map_or(old.clone(), |new| Bytes::from_owner(Rewritten { new, _old: old }));
        request.any_body().and_then(|body| (self.put_back)(body, bytes));
    }
}

/// The layers take an early drop of the old bytes for [a redirect](crate::redirects).
struct Rewritten {
    new: Vec<u8>,
    _old: Bytes,
}

impl AsRef<[u8]> for Rewritten {
    fn as_ref(&self) -> &[u8] {
        &self.new
    }
}

fn read(
    body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
) -> BoxFuture<'static, Result<Bytes, InvalidRequest>> {
    Box::pin(async {
        let whole = Limited::new(body, LONGEST_STREAM).collect().await;
        whole.map(|it| it.to_bytes()).map_err(InvalidRequest::Body)
    })
}

// `map_err` would lose the size, and the request go chunked.
fn full(bytes: Bytes) -> Erased<Full<Bytes>> {
    Erased::new(Full::new(bytes))
}

/// The last two types are what browsers and curl give any text.
fn may_be_json(headers: &HeaderMap) -> bool {
    let Some(kind) = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next())
    else {
        return true;
    };
    let kind = kind.trim().to_ascii_lowercase();
    ["/json", "+json", "text/plain", "/x-www-form-urlencoded"].iter().any(|it| kind.ends_with(it))
}
