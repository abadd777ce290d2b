//! Keeping state for each host, with any of our protocols.

use tower_keel_core::{
    internal::protocol::Locate,
    protocol::{Host, RequestHost},
};

/// Tells a request's host if it has a protocol to ask, and that knows hosts.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "http"), allow(unreachable_pub))] // The presets' types name it.
pub struct Hosts<P>(pub(crate) Option<P>);

impl<P: Locate<Req>, Req> RequestHost<Req> for Hosts<P> {
    fn host<'r>(&self, request: &'r Req) -> Option<Host<'r>> {
        self.0.as_ref()?.locate(request).0
    }

    fn write_model_key(&self, request: &Req, key: &mut String) {
        self.0.iter().for_each(|protocol| protocol.write_model_key(request, key));
    }
}
