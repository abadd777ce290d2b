//! What worked with the last release still works. The release is read from git's history, so
//! no change to the checkout can alter what is expected.

use std::{collections::BTreeSet, fs, process::Command, sync::LazyLock};

use regex::Regex;
use tempfile::TempDir;
use tower_keel::{config::Config, grpc::ServiceConfig};

use crate::{api::LISTINGS, project::*};

const RELEASE: &str = "ff6d6ec";

fn git(args: &[&str]) -> String {
    run(Command::new("git").current_dir(checkout()).args(args))
}

fn released(path: &str) -> String {
    git(&["show", &format!("{RELEASE}:{path}")])
}

fn released_crates() -> Vec<String> {
    let names = git(&["ls-tree", "--name-only", &format!("{RELEASE}:crates")]);
    names.lines().map(str::to_owned).collect()
}

/// A line of a listing, without what may change freely.
struct Promise {
    item: String,
    bounds: BTreeSet<String>,
}

impl Promise {
    fn new(line: &str) -> Self {
        // A listing gives the module that defines an item, which is mostly private. Whether it can
        // still be imported from the same place is for cargo-semver-checks to say.
        static MODULES: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\btower_keel\w*::([a-z_]+::)*").unwrap());
        let line = MODULES.replace_all(line, "");
        // A feature may come to turn on more, and an item to ask for less.
        let (item, bounds) = match line.strip_prefix("feature ") {
            Some(feature) => (feature.split(' ').next().unwrap(), None),
            None => line.split_once(" where ").map_or((&*line, None), |(a, b)| (a, Some(b))),
        };
        let bounds = bounds.into_iter().flat_map(|bounds| bounds.split(", ")).map(str::to_owned);
        Self { item: item.to_owned(), bounds: bounds.collect() }
    }

    fn is_kept_by(&self, today: &Self) -> bool {
        self.item == today.item && today.bounds.is_subset(&self.bounds)
    }
}

/// cargo-semver-checks compares no types or bounds, and sees no re-export of another crate's item.
#[test]
#[ignore = "runs rustdoc and git"]
fn every_released_signature_stands() {
    let mut broken = String::new();
    for name in released_crates() {
        let today = LISTINGS.iter().filter(|(listed, _)| *listed == name);
        let mut today: Vec<_> =
            today.flat_map(|(_, listing)| listing.lines()).map(Promise::new).collect();
        for line in released(&format!("api/{name}.txt")).lines() {
            let promise = Promise::new(line);
            // Items of one name in two modules read the same, so each line answers for only one.
            match today.iter().position(|today| promise.is_kept_by(today)) {
                Some(at) => drop(today.remove(at)),
                None => broken += &format!("{line}\n"),
            }
        }
    }
    assert!(broken.is_empty(), "released in {RELEASE}, and now gone or changed:\n{broken}");
}

#[test]
#[ignore = "runs cargo-semver-checks"]
fn cargo_semver_checks_finds_no_break() {
    let mut check = cargo(checkout(), "semver-checks --all-features --release-type minor");
    // It builds with flags of its own, and writes files with the same names as the listings' input.
    check.env("CARGO_TARGET_DIR", target().join("semver"));
    check.args(["--baseline-rev", RELEASE]);
    run(check.args(released_crates().iter().map(|name| format!("--package={name}"))));
}

#[test]
#[ignore = "runs cargo, git and tar"]
fn the_released_examples_build_against_todays_crates() {
    let folder = TempDir::new().unwrap();
    let archive = folder.path().join("release.tar");
    git(&["archive", "--output", archive.to_str().unwrap(), RELEASE, "examples", "tests"]);
    run(Command::new("tar").arg("-xf").arg(archive).current_dir(&folder));

    let mut manifest: toml::Table = released("Cargo.toml").parse().unwrap();
    manifest.remove("profile");
    let workspace = &mut manifest["workspace"];
    workspace["members"] = vec!["examples"].into();
    for name in released_crates() {
        let path = checkout().join("crates").join(&name).display().to_string();
        workspace["dependencies"][&name] = toml::toml! { path = path }.into();
    }
    fs::write(folder.path().join("Cargo.toml"), manifest.to_string()).unwrap();
    fs::copy(checkout().join("Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    run(&mut cargo(folder.path(), "build --examples"));
}

#[test]
#[ignore = "runs git"]
fn the_released_config_files_load() {
    let manual = released("docs/configuration.md");
    for file in [&released("examples/proxy/proxy.toml"), first_block(&manual, "```toml\n")] {
        toml::from_str::<Config>(file).unwrap();
    }
    serde_json::from_str::<Config>(&released("fuzz/seeds/config/1")).unwrap();
    released("fuzz/seeds/service_config/1").parse::<ServiceConfig>().unwrap();
}
