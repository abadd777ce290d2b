//! The routes and hosts that a file names, and finding those that a request matches.

use std::{fmt, sync::Arc};

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};
use tower_keel_core::protocol::Host;

/// What an override applies to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Selector {
    All,
    Host(String, Option<u16>),
    /// A path or a template, and all below it. It has no slash at its end.
    Route(Arc<str>),
}

impl Selector {
    pub(super) fn route(text: &str) -> Result<Self, &'static str> {
        let is_plain = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_graphic() && !b"*?#{}".contains(&byte))
        };
        let is_valid = |segment: &str| is_plain(parameter(segment).unwrap_or(segment));
        let route = (text.starts_with('/') && text.split('/').all(is_valid))
            .then(|| text.trim_end_matches('/'));
        route.map(|route| Self::Route(route.into())).ok_or(
            r#"named by the start of a path, such as "/v1/chat" or "/users/{id}/report", with no wildcard or query"#,
        )
    }

    pub(super) fn host(text: &str) -> Result<Self, &'static str> {
        const ALLOWED: &str = r#"named by a host, such as "example.com" or "example.com:8080", with no scheme or wildcard"#;
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| ALLOWED)?)),
            None => (text, None),
        };
        let symbols: &[u8] = if name.starts_with('[') { b"[]:." } else { b"._-" };
        let plain = !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || symbols.contains(&byte));
        plain.then(|| Self::Host(name.to_ascii_lowercase(), port)).ok_or(ALLOWED)
    }

    /// Sorts from general to specific: hosts, those with a port, and then routes by their number of
    /// segments, a parameter before a name.
    pub(super) fn specificity(&self) -> impl Ord + use<> {
        match self {
            Self::All => (0, 0, Vec::new()),
            Self::Host(_, port) => (1, port.iter().count(), Vec::new()),
            Self::Route(route) => {
                let names: Vec<_> = segments(route).map(|segment| segment.is_some()).collect();
                (2, names.len(), names)
            }
        }
    }

    /// Whether it is a route with a parameter in the form `:id`.
    pub(super) fn has_colon(&self) -> bool {
        matches!(self, Self::Route(route) if route.contains("/:"))
    }
}

// This is a part of the keys in a fleet's store.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => Ok(()),
            Self::Host(name, None) => f.write_str(name),
            Self::Host(name, Some(port)) => write!(f, "{name}:{port}"),
            Self::Route(route) => write!(f, "{route}/"),
        }
    }
}

/// The name in `{id}` or `:id`.
fn parameter(segment: &str) -> Option<&str> {
    let name = segment.strip_prefix(':').or_else(|| segment.strip_prefix('{')?.strip_suffix('}'));
    name.filter(|name| !name.is_empty())
}

/// `None` stands for a parameter.
fn segments(route: &str) -> impl Iterator<Item = Option<&str>> {
    route.split('/').map(|segment| parameter(segment).is_none().then_some(segment))
}

/// Places in the list of overrides. Each request looks up its own, so a few take no allocation.
pub(super) type Places = SmallVec<[usize; 4]>;

/// Finds a request's overrides, in a time that does not grow with the number of the others. They are
/// known by their places in a list, whose first is the top level.
pub(super) struct Index {
    hosts: HashMap<(String, Option<u16>), Vec<usize>>,
    /// A tree of segments, with its root first.
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Node {
    names: HashMap<Box<str>, usize>,
    parameter: Option<usize>,
    routes: Vec<usize>,
}

impl Index {
    pub(super) fn new() -> Self {
        Self { hosts: HashMap::default(), nodes: vec![Node::default()] }
    }

    /// Returns the places of the earlier selectors that match the same requests.
    pub(super) fn add(&mut self, selector: &Selector, at: usize) -> &[usize] {
        let same = match selector {
            Selector::All => return &[],
            Selector::Host(name, port) => self.hosts.entry((name.clone(), *port)).or_default(),
            Selector::Route(route) => {
                let node = segments(route).fold(0, |node, segment| self.child(node, segment));
                &mut self.nodes[node].routes
            }
        };
        same.push(at);
        &same[..same.len() - 1]
    }

    fn child(&mut self, parent: usize, segment: Option<&str>) -> usize {
        let (new, parent) = (self.nodes.len(), &mut self.nodes[parent]);
        let child = *match segment {
            Some(name) => parent.names.entry(name.into()).or_insert(new),
            None => parent.parameter.get_or_insert(new),
        };
        self.nodes.extend((child == new).then(Node::default));
        child
    }

    /// The places of all that match a request, in order.
    pub(super) fn matching(&self, host: Option<Host<'_>>, path: &str) -> Places {
        let host = host.filter(|_| !self.hosts.is_empty()).map(|host| host.address());
        self.find(host.map(|(name, port)| (name, Some(port))), path.split('/').map(Some))
    }

    /// The places of all that match every request that `selector` does, in order.
    pub(super) fn covering(&self, selector: &Selector) -> Places {
        match selector {
            Selector::All => smallvec![0],
            Selector::Host(name, port) => {
                self.find(Some((name.clone(), *port)), std::iter::empty())
            }
            Selector::Route(route) => self.find(None, segments(route)),
        }
    }

    fn find<'a>(
        &self,
        host: Option<(String, Option<u16>)>,
        mut path: impl Iterator<Item = Option<&'a str>>,
    ) -> Places {
        let mut found: Places = smallvec![0];
        if let Some((name, port)) = host {
            let hosts = [(name.clone(), None), (name, port)];
            found.extend(hosts.iter().filter_map(|host| self.hosts.get(host)).flatten().copied());
        }
        let mut nodes: SmallVec<[_; 2]> = smallvec![&self.nodes[0]];
        while !nodes.is_empty()
            && let Some(segment) = path.next()
        {
            for node in std::mem::take(&mut nodes) {
                let named = segment.and_then(|name| node.names.get(name).copied());
                let any = node.parameter.filter(|_| segment != Some(""));
                for child in [any, named].into_iter().flatten() {
                    nodes.push(&self.nodes[child]);
                    found.extend_from_slice(&self.nodes[child].routes);
                }
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}
