//! Other settings for some routes or hosts.

use std::cmp::Reverse;

use tower_keel_core::protocol::Host;

use super::{
    sections::{Sections, Tables},
    table::{Invalid, Table},
};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Target {
    /// A path and all below it. It has no slash at its end.
    Route(String),
    Host {
        name: String,
        port: Option<u16>,
    },
}

impl Target {
    pub(super) fn matches(&self, host: Option<Host<'_>>, path: &str) -> bool {
        match self {
            Self::Route(route) => path
                .strip_prefix(route)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            Self::Host { name, port } => host.is_some_and(|host| host.is(name, *port)),
        }
    }

    fn route(text: &str) -> Result<Self, &'static str> {
        let plain = text.starts_with('/')
            && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"*?#{}".contains(&byte));
        let route = plain.then(|| Self::Route(text.trim_end_matches('/').into()));
        route.ok_or(r#"under the start of a path, such as "/v1/chat", with no wildcard or query"#)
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
        plain.then(|| Self::Host { name: name.to_ascii_lowercase(), port }).ok_or(ALLOWED)
    }

    /// Routes come before hosts, and the more specific before the less.
    fn rank(&self) -> Reverse<(bool, usize)> {
        Reverse(match self {
            Self::Route(route) => (true, route.len()),
            Self::Host { port, .. } => (false, port.is_some().into()),
        })
    }
}

pub(super) fn read<'a>(
    root: &mut Table<'a>,
    name: &str,
    top: &Tables<'a>,
    base: &Sections,
) -> Result<Vec<(Target, Sections)>, Invalid> {
    let mut overrides: Vec<(Target, Sections)> = Vec::new();
    for (kind, parse) in [("routes", Target::route as fn(&str) -> _), ("hosts", Target::host)] {
        for (key, mut table) in
            root.table(kind)?.map(Table::into_tables).transpose()?.unwrap_or_default()
        {
            let target = parse(key).map_err(|allowed| table.invalid(allowed))?;
            if overrides.iter().any(|(known, _)| *known == target) {
                return Err(table.invalid("listed only once"));
            }
            let mut tables = Tables::take(&mut table)?;
            table.finish()?;
            tables.inherit(top);
            overrides
                .push((target, Sections::read(&format!("{name} {key}"), &tables, Some(base))?));
        }
    }
    overrides.sort_by_key(|(target, _)| target.rank());
    Ok(overrides)
}
