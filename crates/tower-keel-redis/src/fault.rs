//! From an error of the `redis` crate to a cause that holds no credential.

use redis::{ErrorKind, RedisError};
use tower_keel_fleet::internal::Fault;

pub(crate) fn fault(error: &RedisError) -> Fault {
    // The clients for Cluster and Sentinel keep only the text of a node's error, and so does a script.
    let text = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    match error.kind() {
        _ if error.is_timeout() => Fault::Timeout,
        _ if says(&["certificate", "fatal alert", "corrupt message"]) => Fault::Tls,
        _ if says(&["AuthenticationFailed", "NOAUTH", "NoPerm", "WRONGPASS"]) => Fault::Denied,
        // For a command within the script, before and from Redis 7.2.
        _ if says(&["executing the script can't", "ACL failure"]) => Fault::Denied,
        _ if says(&["OOM"]) => Fault::Full,
        _ if says(&["switch database"]) => Fault::Database,
        _ if says(&["cluster support disabled"]) => Fault::NoCluster,
        ErrorKind::Io
        | ErrorKind::MasterNameNotFoundBySentinel
        | ErrorKind::ClusterConnectionNotFound => Fault::Unreachable,
        _ => Fault::Other,
    }
}
