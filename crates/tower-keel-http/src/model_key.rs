//! What an LLM API keeps a rate limit for, besides the host: the path, the model and the credential.

use std::{fmt::Write, sync::Arc};

use http::HeaderMap;
use tower_keel_core::internal::digest::digest;

use crate::vendor::{CREDENTIAL_HEADERS, CREDENTIAL_PARAMETER, field};

/// The `model` of a JSON body. A retry leaves it as an extension, since a cooldown takes requests with
/// any body and so can't read one.
#[derive(Clone, Debug)]
pub(crate) struct Model(Arc<str>);

impl Model {
    pub(crate) fn of(body: &[u8]) -> Option<Self> {
        let name: String = serde_json::from_str(field(body, "model")?).ok()?;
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

    /// The same in every process, so that a fleet agrees on the key.
    fn credential_digest(&self) -> u64 {
        let headers = CREDENTIAL_HEADERS.iter().flat_map(|&name| self.headers.get_all(name));
        // In AWS's signatures, what follows the first comma differs for each request.
        let headers =
            headers.filter_map(|value| value.as_bytes().split(|&byte| byte == b',').next());
        let mut parameters = self.query.unwrap_or_default().split('&');
        let parameter = parameters.find(|parameter| parameter.starts_with(CREDENTIAL_PARAMETER));
        digest(headers.chain(parameter.map(str::as_bytes)))
    }
}
