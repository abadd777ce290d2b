//! `[grpc]`.

use std::any::Any;

use http::{Request, Response};
use serde_json::Value;
use tonic::{Code, body::Body};
use tower::{Layer, util::BoxCloneSyncService as Boxed};

use super::{
    specific::change_if,
    table::{Invalid, Table},
    values::{self, flag, size},
};
use crate::{
    BoxError,
    grpc::{AwaitMessageLayer, Grpc, code_from_name},
};

/// A method has settings of its own through its route, so none of these takes a name.
#[derive(Clone, Debug)]
pub(super) struct GrpcSection {
    retry_codes: Option<Vec<Code>>,
    idempotent: bool,
    replay_limit: Option<usize>,
    await_message: Option<AwaitMessageLayer>,
}

impl GrpcSection {
    pub(super) fn read(table: &mut Table) -> Result<Self, Invalid> {
        let (retry_codes, replay_limit) =
            (table.get("retry_codes", codes)?, table.get("replay_limit", size)?);
        let idempotent = table.get("idempotent", flag)? == Some(true);
        let await_message =
            (table.get("await_message", flag)? == Some(true)).then(|| AwaitMessageLayer::new([""]));
        Ok(Self {
            retry_codes,
            idempotent,
            replay_limit,
            await_message: table.built(await_message.transpose())?,
        })
    }

    /// Returns whether `protocol` is a gRPC client's.
    pub(super) fn apply(&self, protocol: &mut dyn Any) -> bool {
        change_if(protocol, |mut grpc: Grpc| {
            grpc = self.retry_codes.iter().cloned().fold(grpc, Grpc::retry_codes);
            grpc = self.replay_limit.into_iter().fold(grpc, Grpc::replay_limit);
            if self.idempotent { grpc.idempotent("") } else { grpc }
        })
    }

    /// Returns whether `service` has the layer that it should.
    pub(super) fn await_message(&self, service: &mut dyn Any) -> bool {
        self.await_message.as_ref().is_none_or(|layer| {
            change_if(service, |it: Boxed<Request<Body>, Response<Body>, BoxError>| {
                Boxed::new(layer.layer(it))
            })
        })
    }
}

fn codes(value: &Value) -> Result<Vec<Code>, &'static str> {
    values::list(value, |name| code_from_name(name.as_str()?.trim()))
        .ok_or(r#"a list of codes, such as ["UNAVAILABLE", "ABORTED"]"#)
}
