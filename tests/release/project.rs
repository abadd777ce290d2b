//! The checkout, and new projects outside it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Shared by the checks, so that dependencies are built once.
pub fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("release")
}

/// Apart from the other, since allowing unstable options rebuilds every macro and all that uses one.
pub fn unstable_target() -> PathBuf {
    target().join("unstable")
}

/// The names of the crates that are published.
pub fn crates() -> Vec<String> {
    let folders = fs::read_dir(checkout().join("crates")).unwrap();
    folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect()
}

pub fn cargo(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(folder).env("CARGO_TARGET_DIR", target()).args(args.split(' '));
    command.env("CARGO_PROFILE_DEV_DEBUG", "false");
    command
}

/// `cargo` with unstable options allowed.
pub fn unstable_cargo(folder: &Path, args: &str) -> Command {
    let mut command = cargo(folder, args);
    command.env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", unstable_target());
    command
}

/// What `command` prints, if it succeeds.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout
}

/// The first code block of a Markdown `page` that opens with `fence`.
pub fn first_block<'a>(page: &'a str, fence: &str) -> &'a str {
    page.split(fence).nth(1).unwrap().split("```").next().unwrap()
}

/// A program whose manifest ends in `[dependencies]` and then `rest`.
pub fn project(rest: &str, main: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let manifest =
        format!("[package]\nname = \"user\"\nedition = \"2024\"\n[dependencies]\n{rest}");
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.path().join("src/main.rs"), main).unwrap();
    // So that a release of somebody else's does not decide the result.
    fs::copy(checkout().join("Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    folder
}
