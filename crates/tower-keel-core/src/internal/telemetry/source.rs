//! Whom an event is from: a layer's name, and perhaps a key.

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, OnceLock},
};

use crate::internal::{
    key::{Key, KeyKind},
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
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), max_labels: 0, labelled: Arc::default() }
    }

    pub fn set_name(&mut self, name: &str) {
        self.name = name.into();
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn set_max_labels(&mut self, limit: usize) {
        (self.max_labels, self.labelled) = (limit, Arc::default());
    }

    pub fn source(&self, key: Option<&Key>) -> Source {
        self.source_of(key.map(|key| (key.as_str().into(), key.kind.clone())))
    }

    /// `source` under this name.
    pub fn rename(&self, source: &Source) -> Source {
        self.source_of(source.key.clone())
    }

    fn source_of(&self, key: Option<(Arc<str>, KeyKind)>) -> Source {
        // A key that could be a credential shows only on request.
        let shown = key.as_ref().and_then(|(text, kind)| match kind {
            KeyKind::Custom if self.max_labels == 0 => None,
            KeyKind::Model if self.max_labels == 0 => Some(printable(origin(text))),
            KeyKind::Member(name) => Some(printable_member(name)),
            _ => Some(printable(text)),
        });
        Source {
            naming: self.clone(),
            key,
            shown: shown.map(Into::into),
            label: OnceLock::new(),
            #[cfg(feature = "metrics")]
            keys: OnceLock::new(),
        }
    }
}

impl PartialEq for Naming {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.max_labels == other.max_labels
    }
}

impl Default for Naming {
    fn default() -> Self {
        Self::new("default")
    }
}

/// The scheme, host and port that `key` begins with, if it has them.
fn origin(key: &str) -> &str {
    let path = key.match_indices('/').nth(2).filter(|_| !key.starts_with('/'));
    path.map_or("", |(at, _)| &key[..at])
}

/// A key is text from a request: it must not forge a line or a label, nor show a query.
pub fn printable(key: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:/*{}[]".contains(&byte);
    let before_query = key.bytes().take_while(|&byte| byte != b'?').take(MAX_KEY_LENGTH);
    before_query.map(|byte| if plain(byte) { char::from(byte) } else { '_' }).collect()
}

/// A member is often named by its URL, whose user and query may be credentials.
pub fn printable_member(name: &str) -> String {
    let Some((scheme, rest)) = name.split_once("://") else {
        return printable(&name.replace('?', "_"));
    };
    let before_query = rest.split('?').next().unwrap_or_default();
    let user_ends = before_query.split('/').next().and_then(|authority| authority.rfind('@'));
    printable(&format!("{scheme}://{}", &before_query[user_ends.map_or(0, |at| at + 1)..]))
}

pub struct Source {
    naming: Naming,
    key: Option<(Arc<str>, KeyKind)>,
    shown: Option<Arc<str>>,
    label: OnceLock<Option<Arc<str>>>,
    #[cfg(feature = "metrics")]
    pub(super) keys: OnceLock<Box<EveryCall>>,
}

/// The keys that a successful call needs. They are made once, so that it allocates nothing.
#[cfg(feature = "metrics")]
pub(super) struct EveryCall {
    pub(super) attempts: metrics::Key,
    pub(super) successes: metrics::Key,
    pub(super) duration: metrics::Key,
    pub(super) balance: metrics::Key,
    /// By priority.
    pub(super) in_flight: [metrics::Key; 3],
}

impl Source {
    pub fn name(&self) -> &Arc<str> {
        &self.naming.name
    }

    pub fn key(&self) -> Option<&Arc<str>> {
        self.key.as_ref().map(|(text, _)| text)
    }

    pub fn kind(&self) -> Option<&KeyKind> {
        self.key.as_ref().map(|(_, kind)| kind)
    }

    /// The member of a failover that the key belongs to.
    pub fn member(&self) -> Option<&str> {
        if let KeyKind::Member(name) = self.kind()? { Some(name) } else { None }
    }

    /// As much of the key as may be logged.
    pub fn shown_key(&self) -> Option<&str> {
        self.shown.as_deref()
    }

    /// The key's label, if labels are on. The first keys to have an event get their own.
    pub fn label(&self) -> Option<&Arc<str>> {
        let choose = || {
            let limit = match self.naming.max_labels {
                0 => self.member().map(|_| MAX_MEMBER_LABELS)?,
                limit => limit,
            };
            let key = self.shown.as_ref()?;
            let mut labelled = lock(&self.naming.labelled);
            if labelled.len() < limit {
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
