//! The sections that make no layer until the program gives its protocol.

use std::sync::Arc;

use super::{
    build::{Build, Result, set},
    sections::*,
};

/// A section that is used as it is, if it is there and on.
macro_rules! as_it_is {
    ($section:ty) => {
        impl Build for $section {
            type Part = Option<Arc<Self>>;

            fn build(&self, _: &str) -> Result<Self::Part> {
                Ok((self.enabled != Some(false)).then(|| self.clone().into()))
            }

            fn implied(_: &str) -> Result<Self::Part> {
                Ok(None)
            }
        }
    };
}
#[cfg(feature = "http")]
as_it_is!(Http);
#[cfg(feature = "http")]
as_it_is!(Resume);
#[cfg(feature = "grpc")]
as_it_is!(Grpc);

#[cfg(feature = "http")]
impl Http {
    /// Whether it has more than the no-retry signal, which gRPC has too.
    pub(crate) fn configures_protocol(&self) -> bool {
        super::build::first_set!(self: llm, retry_statuses, also_retry, repeat_any_method, generate_idempotency_keys, attempt_header, deadline_header, replay_limit)
            .is_some()
    }

    /// Adds these settings to the protocol that the program gives.
    pub(crate) fn apply<S, B>(&self, mut http: crate::http::Http<S, B>) -> crate::http::Http<S, B> {
        use crate::http::Http;

        http = self.llm.into_iter().fold(http, Http::with_llm);
        http = self.repeat_any_method.into_iter().fold(http, Http::with_any_method);
        set!(http, self: retry_statuses, attempt_header, deadline_header, replay_limit.0);
        http = self.also_retry.iter().flatten().copied().fold(http, Http::also_retry);
        if self.generate_idempotency_keys == Some(true) {
            http.generate_idempotency_keys()
        } else {
            http
        }
    }
}

#[cfg(feature = "grpc")]
impl Grpc {
    /// Adds these settings to the protocol that the program gives.
    pub(crate) fn apply(&self, mut grpc: crate::grpc::Grpc) -> crate::grpc::Grpc {
        set!(grpc, self: retry_codes, replay_limit.0);
        if self.idempotent == Some(true) { grpc.all_idempotent() } else { grpc }
    }
}
