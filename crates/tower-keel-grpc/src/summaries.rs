//! Getting a call's summary to the `Status` that tonic makes of a response, which keeps only the metadata.
//!
//! A handler may pass that status on to its own callers. So the metadata holds just a random key, and the summary stays
//! here for as long as any copy of that value lives.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use tonic::Status;
use tower_keel_core::{
    Summary,
    internal::sync::{Mutex, lock},
};

use crate::Grpc;

const KEY: &str = "keel-call";

static SUMMARIES: LazyLock<Mutex<BTreeMap<Vec<u8>, Summary>>> = LazyLock::new(Mutex::default);

/// Owns the bytes of the value.
struct Entry(Vec<u8>);

impl AsRef<[u8]> for Entry {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        lock(&SUMMARIES).remove(&self.0);
    }
}

pub(crate) fn attach(summary: &Summary, headers: &mut HeaderMap) {
    let key = format!("{:016x}", RandomState::new().hash_one(())).into_bytes();
    lock(&SUMMARIES).insert(key.clone(), summary.clone());
    if let Ok(value) = HeaderValue::from_maybe_shared(Bytes::from_owner(Entry(key))) {
        // `insert` would panic on a map that is full.
        let _ = headers.try_insert(KEY, value);
    }
}

impl Grpc {
    /// How the call went that ended in `status`, unless its first attempt had a good head at once.
    ///
    /// A response has its summary among its `extensions`.
    pub fn summary(status: &Status) -> Option<Summary> {
        let attached =
            || lock(&SUMMARIES).get(status.metadata().get(KEY)?.as_encoded_bytes()).cloned();
        Summary::find(status).cloned().or_else(attached)
    }
}
