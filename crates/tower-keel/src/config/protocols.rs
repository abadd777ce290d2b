//! What each of our protocols takes from a file.

use tower_keel_core::protocol::{ClassifyFn, OnError, Side};

use crate::{AnyError, settings::Parts};

/// A file's `[http]` and `[grpc]`.
#[derive(Clone, Copy, Debug)]
pub struct ProtocolSections<'a>(
    #[cfg_attr(not(any(feature = "http", feature = "grpc")), allow(dead_code))] pub(super) &'a Parts,
);

#[diagnostic::on_unimplemented(
    message = "a config file can't be applied to `{Self}`",
    note = "it takes `Http`, `Grpc`, `AnyError`, `on_error` and `classify_fn`"
)]
pub trait Configurable: Clone + Send + Sync + 'static {
    const SIDE: Side = Side::Client;
    const CAN_REPEAT: bool = true;

    /// The name of the section that is for this protocol.
    const SECTION: &str = "";

    fn configure(self, _: ProtocolSections<'_>) -> Self {
        self
    }

    /// Itself, if it can resume a download.
    #[cfg(feature = "http")]
    fn resuming(&self) -> Option<crate::http::Http> {
        None
    }
}

impl Configurable for AnyError {}

impl<E: 'static, F: Clone + Send + Sync + 'static> Configurable for OnError<E, F> {}

impl<F: Clone + Send + Sync + 'static> Configurable for ClassifyFn<F> {}

#[cfg(feature = "http")]
macro_rules! http {
    ($side:ident, $bodies:ident $(, $resuming:item)?) => {
        impl Configurable for crate::http::Http<crate::http::$side, crate::http::$bodies> {
            const SIDE: Side = Side::$side;
            const SECTION: &str = "http";

            fn configure(self, sections: ProtocolSections<'_>) -> Self {
                sections.0.http.iter().fold(self, |http, section| section.apply(http))
            }

            $($resuming)?
        }
    };
}
#[cfg(feature = "http")]
const _: () = {
    http!(
        Client,
        KnownBodies,
        fn resuming(&self) -> Option<Self> {
            Some(self.clone())
        }
    );
    http!(Client, CloneBodies);
    http!(Server, KnownBodies);
    http!(Server, CloneBodies);
};

#[cfg(feature = "grpc")]
impl Configurable for crate::grpc::Grpc {
    const SECTION: &str = "grpc";

    fn configure(self, sections: ProtocolSections<'_>) -> Self {
        sections.0.grpc.iter().fold(self, |grpc, section| section.apply(grpc))
    }
}

#[cfg(feature = "grpc")]
impl Configurable for crate::grpc::Grpc<crate::grpc::Server> {
    const SIDE: Side = Side::Server;
    const CAN_REPEAT: bool = false;
}

/// A warning for each section of `parts` that is for another protocol than `P`.
pub(super) fn misfits<P: Configurable>(parts: &Parts) -> impl Iterator<Item = &'static str> {
    let is_server = P::SIDE == Side::Server;
    let repeats = || parts.hedge.is_some() || parts.retry.policy.allows_retries();
    [
        #[cfg(feature = "http")]
        (
            P::SECTION != "http" && parts.http.as_ref().is_some_and(|it| it.configures_protocol()),
            "`[http]` is for `Http`",
        ),
        #[cfg(feature = "grpc")]
        (P::SECTION != "grpc" && parts.grpc.is_some(), "`[grpc]` is for `Grpc::client()`"),
        #[cfg(feature = "http")]
        (
            !is_server && parts.http.as_ref().is_some_and(|it| it.no_retry_signal == Some(true)),
            "`preset = \"server\"` and `http.no_retry_signal` are for `Http::server()` and `Grpc::server()`",
        ),
        (!is_server && parts.concurrency.is_on, "`[concurrency]` is for `Http::server()` and `Grpc::server()`"),
        (!P::CAN_REPEAT && repeats(), "`[retry]` and `[hedge]` are not for `Grpc::server()`, which never repeats a handler"),
    ]
    .into_iter()
    .filter_map(|(misfits, warning)| misfits.then_some(warning))
}
