use std::{env, mem::ManuallyDrop, net::SocketAddr, thread};

use support::{ms, server::*};
use tokio::{
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    time::sleep,
};

/// A loopback address for a program that must be told one. It refuses connections while that is not running.
///
/// The socket stays bound, so the system gives its port to no other test. It never listens, so Linux lets the
/// program bind the same port.
pub fn reserved_address() -> SocketAddr {
    let (socket, _) = closed_port();
    socket.set_reuseaddr(true).unwrap();
    ManuallyDrop::new(socket).local_addr().unwrap()
}

pub async fn until_listening(address: SocketAddr) {
    soon(async {
        while TcpStream::connect(address).await.is_err() {
            sleep(ms(10)).await;
        }
    })
    .await;
}

/// One of the examples, which `cargo test --workspace` has built. Dropping its child ends it.
pub fn example(name: &str) -> Command {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "run `cargo build --all-features --examples` first");
    let mut command = Command::new(path);
    command.kill_on_drop(true);
    command
}

/// Sends a signal such as `HUP`.
pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id().unwrap());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// A figure in KiB from Linux's status page of a process, such as `VmHWM`.
pub fn memory(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

// Until a child has loaded its program, it keeps open each socket of ours, even one that we have closed.
#[tokio::test]
#[ignore = "needs Linux"]
async fn a_reserved_address_refuses_until_it_is_bound_while_other_programs_start() {
    let programs = thread::spawn(|| {
        for _ in 0..300 {
            assert!(std::process::Command::new("true").status().unwrap().success());
        }
    });
    for _ in 0..300 {
        let address = reserved_address();
        assert!(TcpStream::connect(address).await.is_err(), "something listens at {address}");
        TcpListener::bind(address).await.unwrap();
    }
    programs.join().unwrap();
}
