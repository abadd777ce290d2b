use std::{env, net::SocketAddr};

use support::{ms, server::*};
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::sleep,
};

/// A loopback address that was free just now, for a program that must be told one.
pub async fn free_address() -> SocketAddr {
    listen().await.1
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
