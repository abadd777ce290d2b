//! Whom an event is from: a layer's name, and perhaps a key.

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, OnceLock},
};

use crate::internal::{
    key::KeyKind,
    sync::{Mutex, lock},
};

const MAX_KEY_LENGTH: usize = 100;
/// Members that come and go must not make ever more series.
const MAX_MEMBER_LABELS: usize = 100;

/// A layer's name, and the keys that have been given a label.
#[derive(Clone)]
pub struct Naming {
    name: Arc<str>,
    max_labels: usize,
    labelled: Arc<Mutex<HashSet<Arc<str>>>>,
}

impl Naming {
    pub fn set_name(&mut self, name: &str) {
        self.name = name.into();
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn set_max_labels(&mut self, limit: usize) {
        (self.max_labels, self.labelled) = (limit, Arc::default());
    }

    pub fn source(&self) -> Source {
        self.keyed_source("", KeyKind::None)
    }

    pub fn keyed_source(&self, key: &str, kind: KeyKind) -> Source {
        // A key of the user's could be a credential, so it shows only on request.
        let shown = match kind {
            KeyKind::None => None,
            KeyKind::Custom if self.max_labels == 0 => None,
            KeyKind::Model if self.max_labels == 0 => Some(origin(key)),
            _ => Some(key),
        };
        let max_labels = match (kind, self.max_labels) {
            (KeyKind::Member, 0) => MAX_MEMBER_LABELS,
            (_, limit) => limit,
        };
        Source {
            naming: Self { max_labels, ..self.clone() },
            key: shown.map(|key| printable(key).into()),
            kind,
            label: OnceLock::new(),
            #[cfg(feature = "metrics")]
            keys: OnceLock::new(),
        }
    }
}

impl Default for Naming {
    fn default() -> Self {
        Self { name: "default".into(), max_labels: 0, labelled: Arc::default() }
    }
}

/// The scheme, host and port that `key` begins with, if it has them.
fn origin(key: &str) -> &str {
    let path = key.match_indices('/').nth(2).filter(|_| !key.starts_with('/'));
    path.map_or("", |(at, _)| &key[..at])
}

/// A key is text from a request: it must not forge a line or a label, nor show a query.
pub(crate) fn printable(key: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:/*{}[]".contains(&byte);
    let before_query = key.bytes().take_while(|&byte| byte != b'?').take(MAX_KEY_LENGTH);
    before_query.map(|byte| if plain(byte) { char::from(byte) } else { '_' }).collect()
}

pub struct Source {
    naming: Naming,
    key: Option<Arc<str>>,
    kind: KeyKind,
    label: OnceLock<Option<Arc<str>>>,
    #[cfg(feature = "metrics")]
    pub(super) keys: OnceLock<Box<super::metrics::EveryCall>>,
}

impl Source {
    pub fn name(&self) -> &Arc<str> {
        &self.naming.name
    }

    pub fn kind(&self) -> KeyKind {
        self.kind
    }

    /// The key, if it may be logged.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The key's label, if labels are on. The first keys to have an event get their own.
    pub fn label(&self) -> Option<&Arc<str>> {
        let choose = || {
            let key = self.key.as_ref().filter(|_| self.naming.max_labels > 0)?;
            let mut labelled = lock(&self.naming.labelled);
            if labelled.len() < self.naming.max_labels {
                labelled.insert(Arc::clone(key));
            }
            Some(labelled.get(key).cloned().unwrap_or_else(|| "other".into()))
        };
        self.label.get_or_init(choose).as_ref()
    }
}

impl fmt::Debug for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.naming.fmt(f)
    }
}
