//! A store's URL. The `redis` crate reads one with a single host, so this splits it into those.

use std::net::IpAddr;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};
use tower_keel_core::ConfigError;

const SENTINEL_PORT: u16 = 26379;
const MAX_LENGTH: usize = 16 << 10;

pub(crate) struct Address {
    /// The servers, or the sentinels, with the credentials and the database of the data nodes. Never empty.
    pub(crate) nodes: Vec<ConnectionInfo>,
    pub(crate) sentinels: Option<Sentinels>,
}

pub(crate) struct Sentinels {
    pub(crate) primary: String,
    pub(crate) password: Option<String>,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, ConfigError> {
        Self::read(url.trim()).map_err(|allowed| ConfigError::secret("url", allowed))
    }

    pub(crate) fn has_tls(&self) -> bool {
        matches!(self.nodes[0].addr(), ConnectionAddr::TcpTls { .. })
    }

    /// The hosts of a TLS store that are no IP addresses.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| match node.addr() {
            ConnectionAddr::TcpTls { host, .. } if host.parse::<IpAddr>().is_err() => Some(&**host),
            _ => None,
        })
    }

    fn read(url: &str) -> Result<Self, &'static str> {
        const SCHEMES: &str =
            "a URL that starts with redis://, rediss://, redis+sentinel:// or rediss+sentinel://";
        const SHAPE: &str = "like redis://user:password@host:6379/0, where the port and the database are \
            numbers, and a password is percent-encoded";

        // Each host is read together with all the rest.
        if url.len() > MAX_LENGTH {
            return Err("at most 16 KiB long");
        }
        let (scheme, rest) = url.split_once("://").ok_or(SCHEMES)?;
        let scheme = scheme.to_ascii_lowercase();
        let (scheme, has_sentinels) =
            scheme.strip_suffix("+sentinel").map_or((&*scheme, false), |plain| (plain, true));
        if !["redis", "rediss", "valkey", "valkeys"].contains(&scheme) {
            return Err(SCHEMES);
        }
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let parse = |host: &str| {
            redis::parse_redis_url(&format!("{scheme}://{credentials}{}{tail}", host.trim()))
        };
        let mut urls = hosts.split(',').map(parse).collect::<Option<Vec<_>>>().ok_or(SHAPE)?;

        let first = urls[0].clone();
        let password =
            first.query_pairs().find(|(key, _)| has_sentinels && key == "sentinel_password");
        if first.fragment().is_some() || first.query_pairs().count() > password.iter().len() {
            return Err(
                "without `#` and `?`, but for `?sentinel_password=`; a password is percent-encoded",
            );
        }
        let mut sentinels = None;
        if has_sentinels {
            let path = first.path().trim_matches('/');
            let (primary, database) = path.split_once('/').unwrap_or((path, ""));
            if primary.is_empty() {
                return Err(
                    "followed by the primary's name, as in redis+sentinel://host:26379/mymaster",
                );
            }
            for url in &mut urls {
                url.set_path(database);
                url.set_port(url.port().or(Some(SENTINEL_PORT))).map_err(|()| SHAPE)?;
            }
            let password = password.map(|(_, password)| password.into_owned());
            sentinels = Some(Sentinels { primary: primary.into(), password });
        }
        let nodes = urls.into_iter().map(IntoConnectionInfo::into_connection_info);
        let nodes = nodes.collect::<Result<Vec<_>, _>>().map_err(|_| SHAPE)?;
        match nodes[0].redis_settings().db() {
            ..=-1 => Err(SHAPE),
            1.. if nodes.len() > 1 && !has_sentinels => Err("without a database, for a cluster"),
            _ => Ok(Self { nodes, sentinels }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> String {
        let Address { nodes, sentinels } = Address::read(url).unwrap();
        let hosts: Vec<_> = nodes.iter().map(|node| node.addr().to_string()).collect();
        let settings = nodes.last().unwrap().redis_settings();
        let sentinels = sentinels.map(|it| (it.primary, it.password));
        let (user, password, db) = (settings.username(), settings.password(), settings.db());
        format!("{} {user:?} {password:?} {db} {sentinels:?}", hosts.join(" "))
    }

    #[test]
    fn each_form_is_read() {
        assert_eq!(read("REDIS://a"), "a:6379 None None 0 None");
        assert_eq!(read("valkeys://me:p%2F,@@a:1/2"), r#"a:1 Some("me") Some("p/,@") 2 None"#);
        assert_eq!(read("redis://:p@a:1, b:2/"), r#"a:1 b:2 None Some("p") 0 None"#);
        assert_eq!(
            read("rediss+sentinel://:p@a,b:2/main/3?sentinel_password=s%26"),
            r#"a:26379 b:2 None Some("p") 3 Some(("main", Some("s&")))"#
        );
    }

    #[test]
    fn a_malformed_url_is_refused_and_not_repeated() {
        for url in [
            "",
            "hunter2@a:6379",
            "http://:hunter2@a",
            "redis://",
            "redis://:hunter2@",
            "redis://:hunter2@a:port",
            "redis://:hunter2@a:65536",
            "redis://:hunter2@a,",
            "redis://:hunter2@a/main",
            "redis://:hunter2@a/-1",
            "redis://:hunter2@a,b/1",
            "redis://:hunter2/x@a",
            "redis://me:1#hunter2@a",
            "redis://a?sentinel_password=hunter2",
            "rediss://:hunter2@a/#insecure",
            "redis+sentinel://:hunter2@a",
            "redis+sentinel://a/main?password=hunter2",
            &format!("redis://:hunter2@a{}", ",a".repeat(MAX_LENGTH / 2)),
        ] {
            let error = Address::parse(url).err().unwrap_or_else(|| panic!("{url} was taken"));
            assert!(error.setting() == "url" && !format!("{error} {error:?}").contains("hunter2"));
        }
    }
}
