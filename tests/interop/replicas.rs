//! Replicas that are processes, killed and restarted in turn under load.

use std::{
    cell::Cell,
    collections::HashSet,
    convert::Infallible,
    env, fs,
    future::ready,
    io::{self, Write},
    net::SocketAddr,
    process::Stdio,
};

use axum::{Router, extract::Request, response::Response, routing::get};
use futures_util::future::join_all;
use support::{server::*, *};
use tempfile::NamedTempFile;
use tokio::{
    net::TcpListener,
    process::{Child, Command},
    time::sleep,
};
use tonic::{body::Body, transport::Channel};
use tonic_prost::ProstCodec;
use tower::service_fn;
use tower_keel::{Dns, FailoverClient, Member, grpc::Grpc, presets};

use crate::process::*;

/// Not a test: the others run it as a replica. It notes each write in a file before it answers.
#[tokio::test]
#[ignore = "is run by the other tests"]
async fn replica() {
    let (Ok(address), Ok(journal)) = (env::var("REPLICA_ADDRESS"), env::var("REPLICA_JOURNAL"))
    else {
        return;
    };
    let work = async move |id: String| {
        if !id.is_empty() {
            let mut journal = fs::File::options().append(true).open(journal).unwrap();
            journal.write_all(format!("{id}\n").as_bytes()).unwrap();
        }
        sleep(ms(5)).await;
    };
    let grpc_work = work.clone();
    let handler = service_fn(move |request: tonic::Request<String>| {
        let work = grpc_work.clone()(request.into_inner());
        async {
            work.await;
            Ok(tonic::Response::new(()))
        }
    });
    let grpc = service_fn(move |request: Request| {
        let (mut server, handler) =
            (tonic::server::Grpc::new(ProstCodec::<(), String>::default()), handler.clone());
        async move { Ok::<_, Infallible>(server.unary(handler, request).await) }
    });
    let app = Router::new().route("/", get(work.clone()).post(work)).fallback_service(grpc);
    let listener =
        axum::serve::ListenerExt::tap_io(TcpListener::bind(address).await.unwrap(), |socket| {
            _ = socket.set_nodelay(true)
        });
    // It stops by itself if nobody kills it.
    let _ = tokio::time::timeout(secs(120), axum::serve(listener, app)).await;
}

struct Fleet {
    replicas: Vec<(SocketAddr, Child)>,
    journal: NamedTempFile,
    /// What the stub resolver has said, if they are behind a name.
    listed: Option<Notes<Vec<SocketAddr>>>,
}

impl Fleet {
    async fn start() -> Self {
        let mut fleet =
            Self { replicas: Vec::new(), journal: NamedTempFile::new().unwrap(), listed: None };
        for _ in 0..3 {
            let address = reserved_address();
            fleet.replicas.push((address, fleet.spawn(address).await));
        }
        fleet
    }

    async fn spawn(&self, address: SocketAddr) -> Child {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "replicas::replica"]).stdout(Stdio::null());
        command
            .env("REPLICA_ADDRESS", address.to_string())
            .env("REPLICA_JOURNAL", self.journal.path());
        let child = command.kill_on_drop(true).spawn().unwrap();
        until_listening(address).await;
        child
    }

    fn urls(&self) -> Vec<String> {
        self.replicas.iter().map(|(address, _)| format!("http://{address}")).collect()
    }

    /// Looks the name of the replicas up ten times a second.
    fn behind_one_name<S>(&mut self, dns: Dns<S>) -> Dns<S> {
        let listed = Notes::default();
        listed.add(self.addresses());
        self.listed = Some(listed.clone());
        dns.every(ms(100))
            .unwrap()
            .resolver(move |_, _| ready(listed.all().pop().ok_or(io::Error::other("no answer"))))
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.replicas.iter().map(|&(address, _)| address).collect()
    }

    /// Has 16 workers `call` in turn with no id, which reads, and with a new one, which writes. Behind a name, each
    /// replica is followed by one at a new address, and the name is empty for a while.
    async fn roll_under_load(mut self, call: impl AsyncFn(String) -> Result<(), String>) {
        let (is_over, ids, written) = (Cell::new(false), Cell::new(0), Notes::default());
        let work = async |_| {
            while !is_over.get() {
                call(String::new()).await.expect("a read failed");
                let id = ids.replace(ids.get() + 1).to_string();
                call(id.clone()).await.into_iter().for_each(|()| _ = written.add(id.clone()));
            }
        };
        let roll = async {
            for at in 0..3 {
                sleep(ms(500)).await;
                self.replicas[at].1.kill().await.unwrap();
                self.listed.iter().for_each(|listed| _ = listed.add(Vec::new()));
                sleep(ms(1500)).await;
                let address =
                    if self.listed.is_some() { reserved_address() } else { self.replicas[at].0 };
                self.replicas[at] = (address, self.spawn(address).await);
                self.listed.iter().for_each(|listed| _ = listed.add(self.addresses()));
            }
            sleep(ms(500)).await;
            is_over.set(true);
        };
        tokio::join!(join_all((0..16).map(work)), roll);

        let journal = fs::read_to_string(self.journal.path()).unwrap();
        let processed: HashSet<_> = journal.lines().collect();
        let lost = ids.get() - written.count();
        println!("{} reads, and as many writes, of which {lost} failed", ids.get());
        assert_eq!(processed.len(), journal.lines().count(), "a write was processed twice");
        assert!(written.all().iter().all(|id| processed.contains(&**id)));
        // Only a write that was out on a connection to the killed replica may fail.
        assert!(ids.get() > 200 && lost <= 3 * 2 * 16);
    }
}

#[tokio::test]
#[ignore = "needs the built examples"]
async fn through_the_proxy_no_get_fails_and_no_post_is_processed_twice() {
    let (fleet, address, mut proxy) = (Fleet::start().await, reserved_address(), example("proxy"));
    fleet.urls().iter().for_each(|url| _ = proxy.args(["--upstream", url]));
    let _running = proxy.args(["--listen", &address.to_string()]).spawn().unwrap();
    until_listening(address).await;

    let (client, url) = (reqwest_client(), format!("http://{address}"));
    let call = async |id: String| {
        let request = if id.is_empty() { client.get(&url) } else { client.post(&url).body(id) };
        let response = request.send().await.and_then(|response| response.error_for_status());
        response.map(drop).map_err(|error| error.to_string())
    };
    fleet.roll_under_load(call).await;
}

#[tokio::test]
#[ignore = "starts processes"]
async fn behind_one_name_no_get_fails_and_no_post_is_processed_twice() {
    let (mut fleet, url, http) = (Fleet::start().await, "http://store.test", reqwest_client());
    let dns =
        fleet.behind_one_name(Dns::reqwest(url, |it| it.no_proxy().tls_certs_only([])).unwrap());
    let client = presets::client().discover(dns).unwrap();
    let call = async |id: String| {
        let request = if id.is_empty() { http.get(url) } else { http.post(url).body(id) };
        let response =
            client.send(request.build().unwrap()).await.map_err(|error| error.to_string())?;
        response.error_for_status().map(drop).map_err(|error| error.to_string())
    };
    fleet.roll_under_load(call).await;
}

#[tokio::test]
#[ignore = "starts processes"]
async fn over_tonic_channels_no_read_fails_and_no_write_is_processed_twice() {
    let preset =
        || presets::client().protocol(Grpc::client().idempotent("test.Store/Read").unwrap());
    let fleet = Fleet::start().await;
    let member =
        |url: String| Member::new(&url, Channel::from_shared(url.clone()).unwrap().connect_lazy());
    let channel = preset().failover(fleet.urls().into_iter().map(member)).unwrap();
    roll_over_grpc(fleet, channel).await;

    let mut fleet = Fleet::start().await;
    let dns = fleet.behind_one_name(Dns::tonic(Channel::from_static("http://store.test")).unwrap());
    roll_over_grpc(fleet, preset().discover(dns).unwrap()).await;
}

async fn roll_over_grpc(fleet: Fleet, channel: FailoverClient<Request<Body>, Response<Body>>) {
    let call = async |id: String| {
        let path = if id.is_empty() { "/test.Store/Read" } else { "/test.Store/Write" };
        let (mut client, codec) =
            (tonic::client::Grpc::new(channel.clone()), ProstCodec::<String, ()>::default());
        client.ready().await.unwrap();
        let response = client.unary(tonic::Request::new(id), path.parse().unwrap(), codec).await;
        response.map(drop).map_err(|status| format!("{status:?}"))
    };
    fleet.roll_under_load(call).await;
}
