//! Getting a call's summary to the `Status` that tonic makes of a response, which keeps only the metadata.
//!
//! A handler may pass that status on to its own callers. So the metadata holds just a random key, and the summary stays
//! here for as long as any copy of that value lives.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use tonic::Status;
use tower_keel_core::Summary;

use crate::Grpc;

const KEY: &str = "keel-call";

fn summaries() -> MutexGuard<'static, BTreeMap<Vec<u8>, Summary>> {
    static SUMMARIES: Mutex<BTreeMap<Vec<u8>, Summary>> = Mutex::new(BTreeMap::new());
    SUMMARIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Owns the bytes of the value.
struct Entry(Vec<u8>);

impl AsRef<[u8]> for Entry {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        summaries().remove(&self.0);
    }
}

pub(crate) fn attach(summary: &Summary, headers: &mut HeaderMap) {
    let key = format!("{:016x}", RandomState::new().hash_one(())).into_bytes();
    summaries().insert(key.clone(), summary.clone());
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
        let attached = || summaries().get(status.metadata().get(KEY)?.as_encoded_bytes()).cloned();
        Summary::find(status).cloned().or_else(attached)
    }
}
