//! Redis servers on loopback: one, a cluster, or a primary with a replica and sentinels.

use std::{fs, net::SocketAddr, path::PathBuf, process::Stdio};

use support::{server::soon, *};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use crate::process::*;

/// It needs percent-encoding, and `IN_URL` is that.
pub const PASSWORD: &str = "hunter2/@,";
pub const IN_URL: &str = "hunter2%2F%40%2C";

/// The setting for the user `app`, with exactly the rights that the manual names for this kind of `store`.
pub fn user(store: &str) -> String {
    let rights = |store: &str| {
        let (manual, row) = (include_str!("../../docs/fleets.md"), format!("| {store} | `"));
        let rows = manual.split_once("| Rights |").unwrap().1;
        rows.split_once(&row).unwrap().1.split_once('`').unwrap().0
    };
    format!("user app on >pw {} {}", rights("any"), rights(store))
}

/// A self-signed certificate, and its key, in PEM.
#[derive(Clone)]
pub struct Tls(pub String, String);

impl Tls {
    pub fn new() -> Self {
        Self::of("127.0.0.1")
    }

    pub fn of(host: &str) -> Self {
        let own = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        Self(own.cert.pem(), own.signing_key.serialize_pem())
    }
}

/// Dropping it ends it.
pub struct Server {
    pub address: SocketAddr,
    folder: TempDir,
    has_tls: bool,
    is_sentinel: bool,
    child: Option<Child>,
}

impl Server {
    /// One with the [`PASSWORD`], and these further lines of `settings`.
    pub async fn start(tls: Option<&Tls>, settings: &str) -> Self {
        let (address, folder) = (reserved_address(), TempDir::new().unwrap());
        let port = address.port();
        let mut text = format!(
            "bind 127.0.0.1\nsave ''\nrequirepass '{PASSWORD}'\nmasterauth '{PASSWORD}'\n{settings}\n"
        );
        text += &match tls {
            Some(Tls(certificate, key)) => {
                fs::write(folder.path().join("cert.pem"), certificate).unwrap();
                fs::write(folder.path().join("key.pem"), key).unwrap();
                format!(
                    "port 0\ntls-port {port}\ntls-cert-file cert.pem\ntls-key-file key.pem\n\
                     tls-ca-cert-file cert.pem\ntls-auth-clients no\ntls-cluster yes\ntls-replication yes\n"
                )
            }
            None => format!("port {port}\n"),
        };
        fs::write(folder.path().join("redis.conf"), text).unwrap();
        let (has_tls, is_sentinel) = (tls.is_some(), settings.starts_with("sentinel"));
        let mut server = Self { address, folder, has_tls, is_sentinel, child: None };
        server.restart().await;
        server
    }

    pub async fn cluster(tls: Option<&Tls>) -> Vec<Self> {
        let nodes = vec![Self::node(tls).await, Self::node(tls).await, Self::node(tls).await];
        let addresses = nodes.iter().map(|node| format!(" {}", node.address)).collect::<String>();
        nodes[0].ask(&format!("--cluster create{addresses} --cluster-yes")).await;
        for node in &nodes {
            node.until("cluster info", "cluster_state:ok").await;
        }
        nodes
    }

    /// One that is in no cluster yet.
    pub async fn node(tls: Option<&Tls>) -> Self {
        let (bus, user) = (reserved_address().port(), user("a cluster"));
        Self::start(tls, &format!("cluster-enabled yes\ncluster-port {bus}\n{user}")).await
    }

    /// A primary named `main`, its replica, and three sentinels.
    pub async fn watched(tls: Option<&Tls>) -> (Self, Self, Vec<Self>) {
        let user = user("Sentinel");
        let primary = Self::start(tls, &format!("repl-diskless-sync-delay 0\n{user}")).await;
        let port = primary.address.port();
        let replica = Self::start(tls, &format!("replicaof 127.0.0.1 {port}\n{user}")).await;
        replica.until("info replication", "master_link_status:up").await;
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {port} 2\nsentinel auth-pass main '{PASSWORD}'\n\
             sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000"
        );
        let mut sentinels = Vec::new();
        for _ in 0..3 {
            sentinels.push(Self::start(tls, &settings).await);
        }
        for sentinel in &sentinels {
            sentinel.until("info sentinel", "slaves=1,sentinels=3").await;
        }
        (primary, replica, sentinels)
    }

    pub fn url(&self) -> String {
        format!("redis{}://:{IN_URL}@{}", if self.has_tls { "s" } else { "" }, self.address)
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        let mut command = Command::new("redis-server");
        command.arg(self.file("redis.conf")).args(self.is_sentinel.then_some("--sentinel"));
        command.current_dir(&self.folder).stdout(Stdio::null()).kill_on_drop(true);
        self.child = Some(command.spawn().expect("redis-server is not installed"));
        until_listening(self.address).await;
    }

    pub async fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().await.unwrap();
        }
    }

    pub fn freeze(&self) {
        signal(self.child.as_ref().unwrap(), "STOP");
    }

    pub fn thaw(&self) {
        signal(self.child.as_ref().unwrap(), "CONT");
    }

    /// Runs `redis-cli` with these words.
    pub async fn ask(&self, words: &str) -> String {
        self.ask_with(words.split(' ')).await
    }

    pub async fn ask_with(&self, words: impl IntoIterator<Item = &str>) -> String {
        let mut command = Command::new("redis-cli");
        command.env("REDISCLI_AUTH", PASSWORD).args(["-p", &self.address.port().to_string()]);
        if self.has_tls {
            command.args(["--tls", "--cacert"]).arg(self.file("cert.pem"));
        }
        let output = soon(command.args(words).kill_on_drop(true).output()).await.unwrap();
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub async fn until(&self, words: &str, expected: &str) {
        soon(async {
            while !self.ask(words).await.contains(expected) {
                sleep(ms(100)).await;
            }
        })
        .await;
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
