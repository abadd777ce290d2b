//! What an LLM API keeps a rate limit for, besides the host: the path, the model and the credential.

use std::{
    collections::BTreeMap,
    fmt::Write,
    hash::{BuildHasher, Hash, Hasher, RandomState},
    sync::{Arc, LazyLock},
};

use http::HeaderMap;
use serde_json::value::RawValue;

use crate::vendor::{CREDENTIAL_HEADERS, CREDENTIAL_PARAMETER};

/// The `model` of a JSON body. A retry leaves it as an extension, since a cooldown takes requests with
/// any body and so can't read one.
#[derive(Clone, Debug)]
pub(crate) struct Model(Arc<str>);

impl Model {
    pub(crate) fn of(body: &[u8]) -> Option<Self> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
        let name: String = serde_json::from_str(fields.get("model")?.get()).ok()?;
        Some(Self(name.into()))
    }
}

pub(crate) struct ModelKey<'r> {
    pub(crate) path: &'r str,
    pub(crate) query: Option<&'r str>,
    pub(crate) headers: &'r HeaderMap,
    pub(crate) model: Option<&'r Model>,
}

impl ModelKey<'_> {
    /// The digest comes after a `?`, where labels and logs cut a key off.
    pub(crate) fn write(&self, key: &mut String) {
        key.push_str(self.path);
        if let Some(Model(name)) = self.model {
            _ = write!(key, "[{name}]");
        }
        _ = write!(key, "?{:016x}", self.credential_digest());
    }

    /// Keyed at random for this process, so that it can't be checked against a guess.
    fn credential_digest(&self) -> u64 {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let mut digest = SEED.build_hasher();
        for value in CREDENTIAL_HEADERS.iter().flat_map(|&name| self.headers.get_all(name)) {
            // In AWS's signatures, what follows the first comma differs for each request.
            value.as_bytes().split(|&byte| byte == b',').next().hash(&mut digest);
        }
        let mut parameters = self.query.unwrap_or_default().split('&');
        parameters.find(|parameter| parameter.starts_with(CREDENTIAL_PARAMETER)).hash(&mut digest);
        digest.finish()
    }
}
