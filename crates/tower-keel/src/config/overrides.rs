//! Other settings for some routes or hosts.

use std::{collections::HashMap, sync::Arc};

use tower_keel_core::{
    internal::{fleet::Sharing, telemetry::warn_of_setting},
    protocol::Host,
};

use super::{
    sections::{Sections, Tables},
    table::{Invalid, Table},
};

/// The router can hold 25.
const MAX_PARAMETERS: usize = 16;

/// What a set of sections applies to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    All,
    /// A path or a template, and all below it. It has no slash at its end.
    Route(Arc<str>),
    Host(String, Option<u16>),
}

/// Finds a request's override, in a time that does not grow with their number.
#[derive(Debug, Default)]
pub(super) struct Index {
    routes: matchit::Router<usize>,
    /// The route `/`.
    root: Option<usize>,
    most_segments: usize,
    hosts: HashMap<(String, Option<u16>), usize>,
}

impl Index {
    /// The route with the most segments, or else the host with its port, or else without.
    pub(super) fn find(&self, host: Option<Host<'_>>, path: &str) -> Option<usize> {
        let too_deep = path.match_indices('/').nth(self.most_segments);
        let mut start = too_deep.map_or(path, |(at, _)| &path[..at]);
        while !start.is_empty() {
            if let Ok(found) = self.routes.at(start) {
                return Some(*found.value);
            }
            start = start.rsplit_once('/').map_or("", |(shorter, _)| shorter);
        }
        self.root.filter(|_| path.is_empty() || path.starts_with('/')).or_else(|| {
            let (name, port) = host.filter(|_| !self.hosts.is_empty())?.address();
            self.hosts
                .get(&(name.clone(), Some(port)))
                .or_else(|| self.hosts.get(&(name, None)))
                .copied()
        })
    }

    /// Returns whether the target is new.
    fn add(&mut self, target: &Target, at: usize) -> bool {
        match target {
            Target::Route(route) if !route.is_empty() => {
                self.most_segments = self.most_segments.max(route.matches('/').count());
                self.routes.insert(&**route, at).is_ok()
            }
            Target::Host(name, port) => self.hosts.insert((name.clone(), *port), at).is_none(),
            _ => self.root.replace(at).is_none(),
        }
    }
}

impl Target {
    /// An override has state of its own, and shares it with the same override of other processes.
    pub(super) fn part_of(&self, sharing: &Sharing) -> Sharing {
        match self {
            Self::All => sharing.clone(),
            Self::Route(route) => sharing.part(&format!("{route}/")),
            Self::Host(name, None) => sharing.part(name),
            Self::Host(name, Some(port)) => sharing.part(&format!("{name}:{port}")),
        }
    }

    fn route(text: &str) -> Result<Self, &'static str> {
        let is_plain = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_graphic() && !b"*?#{}".contains(&byte))
        };
        let is_valid =
            |segment: &str| match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'))
            {
                Some(name) => !name.is_empty() && is_plain(name),
                None => is_plain(segment),
            };
        if text.matches('{').count() > MAX_PARAMETERS {
            return Err("under a template with at most 16 parameters");
        }
        let route = (text.starts_with('/') && text.split('/').all(is_valid))
            .then(|| text.trim_end_matches('/'));
        route.map(|route| Self::Route(route.into())).ok_or(
            r#"under the start of a path, such as "/v1/chat" or "/users/{id}/report", with no wildcard or query"#,
        )
    }

    fn host(text: &str) -> Result<Self, &'static str> {
        const ALLOWED: &str = r#"under a host, such as "example.com" or "example.com:8080", with no scheme or wildcard"#;
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| ALLOWED)?)),
            None => (text, None),
        };
        let symbols: &[u8] = if name.starts_with('[') { b"[]:." } else { b"._-" };
        let plain = !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || symbols.contains(&byte));
        plain.then(|| Self::Host(name.to_ascii_lowercase(), port)).ok_or(ALLOWED)
    }
}

/// Adds each override to `scopes`, whose first is the top level.
pub(super) fn read<'a>(
    root: &mut Table<'a>,
    name: &str,
    top: &Tables<'a>,
    scopes: &mut Vec<(Target, Sections)>,
) -> Result<Index, Invalid> {
    let mut index = Index::default();
    for (kind, parse) in [("routes", Target::route as fn(&str) -> _), ("hosts", Target::host)] {
        for (key, mut table) in
            root.table(kind)?.map(Table::into_tables).transpose()?.unwrap_or_default()
        {
            let target = parse(key).map_err(|allowed| table.invalid(allowed))?;
            // Not an error: format 1 takes such a segment as it is written.
            if key.contains("/:") {
                warn_of_setting(&format_args!(
                    "the route {key:?} matches only itself: a parameter is written `{{id}}`"
                ));
            }
            if !index.add(&target, scopes.len()) {
                return Err(table.invalid("listed only once"));
            }
            let mut tables = Tables::take(&mut table)?;
            table.finish()?;
            tables.inherit(top);
            let sections = Sections::read(&format!("{name} {key}"), tables, Some(&scopes[0].1))?;
            // With overrides the stack is not known before the request, so it is always ready.
            if sections.breaker.layer.as_ref().is_some_and(|breaker| breaker.not_ready_while_open) {
                return Err(table.invalid("left out of a file with `not_ready_while_open`"));
            }
            scopes.push((target, sections));
        }
    }
    Ok(index)
}
