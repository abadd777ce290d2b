//! Members from a `Discover` stream, and from a name that is looked up again.

use std::{
    convert::Infallible,
    future::{pending, ready},
    io,
    net::SocketAddr,
    sync::Arc,
};

use futures_util::stream::poll_fn;
use support::{log::Log, *};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tower::{discover::Change, service_fn};
use tower_keel::{
    AnyError, BoxClient, Dns, FailoverClient, RejectReason, Rejected, config::Config, presets,
};

fn named(port: u16) -> BoxClient<(), u16> {
    BoxClient::new(service_fn(move |()| ready(Ok::<_, Infallible>(port))))
}

/// Those that answer six calls.
async fn answering(client: &FailoverClient<(), u16>) -> Vec<u16> {
    let mut all = std::collections::BTreeSet::new();
    for _ in 0..6 {
        all.insert(client.send(()).await.unwrap());
    }
    all.into_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_the_first_members_and_follow_the_changes() {
    let (changes, mut receiver) = mpsc::unbounded_channel();
    let layer = Config::default().to_layer(AnyError);
    let client = layer.discover(poll_fn(move |cx| receiver.poll_recv(cx))).unwrap();
    let early = tokio::spawn(client.send(()));
    sleep(secs(20)).await;
    changes.send(Ok(Change::Insert("a", named(1)))).unwrap();
    assert_eq!(early.await.unwrap().unwrap(), 1);

    for (change, expected) in [
        (Ok(Change::Insert("b", named(2))), &[1, 2][..]),
        (Err(io::Error::other("the registry is down")), &[1, 2]),
        (Ok(Change::Remove("a")), &[2]),
        (Ok(Change::Insert("b", named(3))), &[3]),
        (Ok(Change::Remove("b")), &[3]),
        (Ok(Change::Insert("c", named(4))), &[4]),
    ] {
        changes.send(change).unwrap();
        sleep(secs(1)).await;
        assert_eq!(answering(&client).await, expected);
    }
    assert_eq!(layer.handle().circuits().len(), 1);
    drop(client);
    sleep(secs(1)).await;
    assert!(changes.is_closed(), "the task has ended with the client");
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_fails_hangs_or_is_empty_keeps_the_last_members() {
    let (lookups, log, made) = (Notes::default(), Log::capture(), Notes::default());
    let (asked, notes) = (lookups.clone(), made.clone());
    let resolve = move |host, port| {
        let number = asked.add((host, port));
        async move {
            let ports: &[u16] = match number {
                1 => &[1, 2, 2],
                2 => return Err(io::Error::other("SERVFAIL")),
                3 => &[],
                4 => pending().await,
                _ => &[2, 3],
            };
            Ok(ports.iter().map(|&port| SocketAddr::from(([127, 0, 0, 1], port))).collect())
        }
    };
    let dns = Dns::new("orders", 80, move |address| Ok((notes.add(()), named(address.port())).1))
        .unwrap();
    let client = presets::client().protocol(AnyError).discover(dns.resolver(resolve)).unwrap();
    for expected in [[1, 2], [1, 2], [1, 2], [1, 2], [2, 3]] {
        assert_eq!(answering(&client).await, expected);
        sleep(secs(9)).await;
    }
    assert_eq!((made.count(), &lookups.all()[0]), (3, &("orders".to_owned(), 80)));
    let failures: Vec<_> =
        log.lines().into_iter().filter(|it| it.contains("discovery failed")).collect();
    assert!(failures.len() == 3 && failures[0].contains("SERVFAIL"), "{failures:?}");
}

#[tokio::test(start_paused = true)]
async fn with_no_member_yet_a_call_is_rejected_soon_and_a_later_one_served() {
    let start = Instant::now();
    let resolve = move |_, port| {
        let is_up = start.elapsed() > secs(10);
        ready(if is_up {
            Ok(vec![SocketAddr::from(([127, 0, 0, 1], port))])
        } else {
            Err(io::Error::other("NXDOMAIN"))
        })
    };
    let dns = Dns::new("orders", 80, |address| Ok(named(address.port()))).unwrap();
    let client = presets::client().protocol(AnyError).discover(dns.resolver(resolve)).unwrap();
    let error = client.send(()).await.unwrap_err();
    assert_eq!(Rejected::find(&*error).unwrap().reason(), RejectReason::NoMembers);
    assert!(start.elapsed() < secs(5));
    sleep(secs(12)).await;
    assert_eq!(client.send(()).await.unwrap(), 80);

    let silent = futures_util::stream::pending::<io::Result<Change<u8, BoxClient<(), u16>>>>();
    let (client, start) =
        (presets::client().protocol(AnyError).discover(silent).unwrap(), Instant::now());
    assert!(client.send(()).await.is_err() && start.elapsed() < secs(35));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_only_fails_does_not_keep_the_runtime_busy() {
    let polls = Arc::new(());
    let held = Arc::clone(&polls);
    let failing = futures_util::stream::repeat_with(move || {
        let _ = &held;
        Err::<Change<u8, BoxClient<(), u16>>, _>(io::Error::other("down"))
    });
    let client = presets::client().protocol(AnyError).discover(failing).unwrap();
    sleep(secs(1)).await;
    drop(client);
    sleep(ms(1)).await;
    assert_eq!(Arc::strong_count(&polls), 1);
}

#[test]
fn wrong_settings_are_errors() {
    let dns = |host| Dns::new(host, 80, |address| Ok(named(address.port())));
    for host in ["", "http://orders", "orders:80"] {
        assert_eq!(dns(host).unwrap_err().setting(), "host");
    }
    assert_eq!(dns("[::1]").unwrap().every(secs(0)).unwrap_err().setting(), "every");
    let error = presets::client().protocol(AnyError).discover(dns("orders").unwrap()).unwrap_err();
    assert_eq!(error.to_string(), "`discover` must be called within a tokio runtime");
}
