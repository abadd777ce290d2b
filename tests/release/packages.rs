//! The README's first example, as a new user would run it.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    thread,
};

use tempfile::TempDir;

use crate::project::*;

const README: &str = include_str!("../../README.md");
/// As the README's manifest gives it.
const SOURCE: &str = r#"path = "../tower-keel/crates/tower-keel""#;

/// Runs the example, with tower-keel from `source`, against a server that fails once.
fn example_rides_out_a_blip(source: &str, patches: &str) {
    let dependencies = first_block(README, "```toml\n[dependencies]\n");
    assert!(dependencies.contains(SOURCE));
    // With these features, every crate but the simulator comes from `source`.
    let features = dependencies.replace(r#"["reqwest"]"#, r#"["grpc", "redis", "reqwest"]"#);
    let manifest = features.replace(SOURCE, source) + patches;
    let project = project(&manifest, first_block(README, "```rust,no_run\n"));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (status, socket) in [503, 200].into_iter().zip(listener.incoming()) {
            let mut socket = socket.unwrap();
            BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(socket, "HTTP/1.1 {status} \r\nconnection: close\r\n\r\nstatus {status}")
                .unwrap();
        }
    });
    let mut example = cargo(project.path(), "run --quiet --");
    assert_eq!(run(example.arg(url).env("NO_PROXY", "127.0.0.1")), "status 200\n");
}

#[test]
#[ignore = "runs cargo and tar"]
fn the_packages_build_with_their_docs_and_run_the_example() {
    // cargo would verify against the siblings that it unpacked on an earlier run, since their version is
    // the same. So the packages are built below.
    let mut package = cargo(checkout(), "package --allow-dirty --no-verify");
    run(package.args(crates().iter().map(|name| format!("--package={name}"))));

    let (unpacked, mut patches) = (TempDir::new().unwrap(), String::from("[patch.crates-io]\n"));
    for name in crates() {
        let folder = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        let archive = target().join(format!("package/{folder}.crate"));
        run(Command::new("tar").arg("-xmzf").arg(archive).current_dir(&unpacked));
        let folder = unpacked.path().join(folder);
        for (file, text) in [
            ("LICENSE-APACHE", "Apache License"),
            ("LICENSE-MIT", "Permission is hereby granted"),
            ("README.md", &format!("# {name}\n")),
            ("Cargo.toml", "[package.metadata.docs.rs]"),
        ] {
            assert!(
                fs::read_to_string(folder.join(file)).unwrap().contains(text),
                "{name}: {file}"
            );
        }
        patches += &format!("{name} = {{ path = {folder:?} }}\n");
    }
    let workspace = format!("[workspace]\nresolver = '3'\nmembers = ['tower-keel*']\n{patches}");
    fs::write(unpacked.path().join("Cargo.toml"), workspace).unwrap();
    fs::copy(checkout().join("Cargo.lock"), unpacked.path().join("Cargo.lock")).unwrap();
    for name in crates() {
        run(cargo(unpacked.path(), "build --all-features").arg(format!("--package={name}")));
        // As docs.rs does, whose compiler is a nightly one.
        let docs = format!("rustdoc --all-features --package={name} -- --cfg docsrs -D warnings");
        run(&mut unstable_cargo(unpacked.path(), &docs));
    }
    let keys =
        fs::read_to_string(unstable_target().join("doc/tower_keel/config/index.html")).unwrap();
    assert!(
        keys.contains("cooldown.max_wait") && !keys.contains(".md\"") && !keys.contains(".md#")
    );
    example_rides_out_a_blip(&format!("version = {:?}", env!("CARGO_PKG_VERSION")), &patches);
}

#[test]
#[ignore = "runs cargo, on what is committed"]
fn the_example_runs_from_a_git_url() {
    example_rides_out_a_blip(&format!("git = \"file://{}\"", checkout().display()), "");
}
