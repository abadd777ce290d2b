//! A program that follows the last release's manual keeps working, and stored files still load. Both
//! are read from git's history, so no change to the checkout can alter what is expected.

use std::{fs, process::Command};

use tower_keel::{config::Config, grpc::ServiceConfig};

use crate::project::*;

/// Oldest first.
const RELEASES: [&str; 2] = ["ff6d6ec", "63ba103"];

fn git(args: &[&str]) -> String {
    run(Command::new("git").current_dir(checkout()).args(args))
}

/// The text of each file of `release` that is below one of `paths`, and has `suffix`.
fn files(release: &str, paths: &[&str], suffix: &str) -> Vec<String> {
    let names = git(&[&["ls-tree", "-r", "--name-only", release], paths].concat());
    let names = names.lines().filter(|name| name.ends_with(suffix));
    let texts: Vec<_> = names.map(|name| git(&["show", &format!("{release}:{name}")])).collect();
    assert!(!texts.is_empty(), "{release} has no {paths:?}");
    texts
}

/// The code blocks of `pages` in `language`, each from that name on.
fn blocks(pages: &[String], language: &str) -> Vec<String> {
    let blocks = pages.iter().flat_map(|page| page.split("\n```").skip(1).step_by(2));
    blocks.filter(|block| block.starts_with(language)).map(str::to_owned).collect()
}

/// The code that CHANGELOG.md says to replace: the first cell of each row of its table.
fn replaced_code() -> Vec<&'static str> {
    let rows = include_str!("../../CHANGELOG.md").lines();
    rows.filter_map(|row| Some(row.strip_prefix("| `")?.split_once("` |")?.0)).collect()
}

#[test]
#[ignore = "runs cargo and git"]
fn the_released_manual_works_unless_the_changelog_gives_a_step() {
    let pages = files(RELEASES[RELEASES.len() - 1], &["README.md", "docs"], ".md");
    let (mut snippets, replaced) = (blocks(&pages, "rust"), replaced_code());
    snippets.retain(|snippet| !replaced.iter().any(|code| snippet.contains(code)));
    let manual: String = snippets.iter().map(|snippet| format!("```{snippet}\n```\n\n")).collect();
    let path = target().with_file_name("released.md");
    fs::write(&path, manual).unwrap();

    // As doctests of this workspace, they need no build of their own.
    let mut doctests = Command::new(env!("CARGO"));
    doctests.current_dir(checkout()).env("RELEASED_MANUAL", path);
    doctests.env("RUSTDOCFLAGS", "--cfg keel_released");
    let report =
        run(doctests.args(["test", "--workspace", "--all-features", "--doc", "ReleasedManual"]));
    let passed = report.lines().filter(|line| line.contains("ReleasedManual"));
    assert_eq!(passed.filter(|line| line.ends_with("... ok")).count(), snippets.len(), "{report}");
}

#[test]
#[ignore = "runs git"]
fn the_released_config_files_load() {
    for release in RELEASES {
        let pages = files(release, &["docs"], ".md");
        let shown = blocks(&pages, "toml").into_iter().map(|block| block.replacen("toml", "", 1));
        let shown = shown.filter(|block| !block.contains("dependencies]"));
        for file in shown.chain(files(release, &["examples/proxy"], ".toml")) {
            toml::from_str::<Config>(&file).unwrap_or_else(|error| panic!("{file}: {error}"));
        }
        for file in files(release, &["fuzz/seeds/config"], "") {
            serde_json::from_str::<Config>(&file).unwrap();
        }
        for file in files(release, &["fuzz/seeds/service_config"], "") {
            file.parse::<ServiceConfig>().unwrap();
        }
    }
}
