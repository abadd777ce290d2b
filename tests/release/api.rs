use std::{collections::HashSet, env, fs};

use public_api::PublicItem;

use crate::project::*;

fn items(name: &str) -> String {
    let json = unstable_target().join("doc").join(name.replace('-', "_")).with_extension("json");
    let api =
        public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build().unwrap();
    let trait_impls: HashSet<_> = api
        .items()
        .filter(|item| item.to_string().starts_with("impl") && item.to_string().contains(" for "))
        .map(PublicItem::id)
        .collect();
    // The methods of a trait's impl say nothing that its first line does not.
    let implied = |item: &PublicItem| {
        item.parent_id().is_some_and(|parent| trait_impls.contains(&parent))
            && item.to_string().starts_with("pub fn")
    };
    let mut listed = HashSet::new();
    let lines = api.items().filter(|item| !implied(item)).map(|item| format!("{item}\n"));
    // Of the auto traits, only `Send` and `Sync` are promised.
    let unpromised = ["Freeze for", "Unpin for", "UnwindSafe for"];
    lines
        .filter(|line| {
            !unpromised.iter().any(|auto| line.contains(auto)) && listed.insert(line.clone())
        })
        .collect()
}

fn features(name: &str) -> String {
    let manifest = fs::read_to_string(checkout().join(format!("crates/{name}/Cargo.toml")));
    let manifest: toml::Table = manifest.unwrap().parse().unwrap();
    let features = manifest.get("features").and_then(toml::Value::as_table).into_iter().flatten();
    let public = features.filter(|(feature, _)| !feature.starts_with('_'));
    public.map(|(feature, implies)| format!("feature {feature} = {implies}\n")).collect()
}

/// Each crate's name, and its features and public items as they are now, one on a line.
fn listings() -> Vec<(String, String)> {
    let mut rustdoc = unstable_cargo(checkout(), "doc --no-deps --all-features");
    rustdoc.args(crates().iter().map(|name| format!("--package={name}")));
    // Only this output format is unstable.
    run(rustdoc.env("RUSTDOCFLAGS", "-Zunstable-options -wjson"));
    crates().into_iter().map(|name| (name.clone(), features(&name) + &items(&name))).collect()
}

#[test]
#[ignore = "runs rustdoc"]
fn the_public_api_is_as_listed() {
    let mut changes = String::new();
    for (name, actual) in &listings() {
        let path = checkout().join(format!("api/{name}.txt"));
        if env::var_os("UPDATE_API").is_some() {
            fs::write(&path, actual).unwrap();
        }
        let listed = fs::read_to_string(path).unwrap();
        for (sign, these, others) in [('-', &listed, actual), ('+', actual, &listed)] {
            let only_here =
                these.lines().filter(|line| !others.lines().any(|other| other == *line));
            changes.extend(only_here.map(|line| format!("{sign} {line}\n")));
        }
    }
    assert!(changes.is_empty(), "{changes}If that is meant, run this again with UPDATE_API=1.");
}

#[test]
#[ignore = "runs cargo"]
fn the_layer_crates_pull_in_no_http_crate() {
    for name in ["tower-keel-breaker", "tower-keel-budget", "tower-keel-limit", "tower-keel-retry"]
    {
        let mut tree =
            cargo(checkout(), "tree --all-features --edges normal,build --prefix none -p");
        let tree = run(tree.arg(name));
        let names: Vec<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
        assert!(names.contains(&"tower-keel-core"), "{tree}");
        // Every HTTP client and server is built on `http`.
        assert!(!names.iter().any(|name| name.contains("http")), "{tree}");
    }
}
