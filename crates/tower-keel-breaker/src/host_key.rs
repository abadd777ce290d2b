//! The keys that `per_host` gives to a host as a person writes it.

/// `Example.com:443/` is `http://example.com:443` or `https://example.com`.
pub(crate) fn keys_of(written: &str) -> Vec<String> {
    let written = written.trim().to_ascii_lowercase();
    let (schemes, rest) = match written.split_once("://") {
        Some((scheme, rest)) => (vec![scheme], rest),
        None => (vec!["http", "https"], &*written),
    };
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let key = |scheme| {
        let default_port = if scheme == "https" { ":443" } else { ":80" };
        format!("{scheme}://{}", host.strip_suffix(default_port).unwrap_or(host))
    };
    schemes.into_iter().map(key).collect()
}
