use std::fs;

use crate::project::checkout;

#[test]
fn every_page_is_in_the_readme_and_has_its_snippets_compiled() {
    let (readme, compiled) = (include_str!("../../README.md"), include_str!("../support/lib.rs"));
    let files = fs::read_dir(checkout().join("docs")).unwrap().map(|file| file.unwrap().path());
    for page in files.filter(|file| file.is_file()) {
        let (name, text) = (
            format!("docs/{}", page.file_name().unwrap().display()),
            fs::read_to_string(&page).unwrap(),
        );
        assert!(readme.contains(&format!("]({name}) |")), "{name} is not in the README's table");
        assert!(!text.contains("```rust") || compiled.contains(&name), "{name} is not compiled");
        assert!(!text.contains("```rust,ignore"), "{name}");
    }
}

#[test]
fn every_layer_and_protocol_has_an_example_that_imports_from_the_facade() {
    let mut folders = vec![checkout().join("crates")];
    let mut examples = 0;
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.extension().is_none_or(|extension| extension != "rs") {
                folders.extend(path.is_dir().then_some(path));
                continue;
            }
            for item in fs::read_to_string(path).unwrap().split("\n\n") {
                let Some((docs, rest)) = item.split_once("\npub struct ") else { continue };
                let name = rest.split(|c: char| !c.is_alphabetic()).next().unwrap();
                let is_wanted = ["AnyError", "Failover", "Grpc", "Http"].contains(&name)
                    || name.ends_with("Layer") && name != "FaultLayer";
                assert!(!is_wanted || docs.contains("/// use tower_keel::"), "{name}");
                examples += usize::from(is_wanted);
            }
        }
    }
    assert!(examples >= 16, "only {examples} were found");
}

#[test]
fn every_link_of_the_manual_leads_to_a_file_and_a_heading() {
    let docs = fs::read_dir(checkout().join("docs")).unwrap().map(|file| file.unwrap().path());
    let others = ["README.md", "examples/README.md"].map(|name| checkout().join(name));
    for page in docs.filter(|file| file.is_file()).chain(others) {
        let text = fs::read_to_string(&page).unwrap();
        let inline = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        let defined =
            text.lines().filter_map(|it| Some(it.strip_prefix('[')?.split_once("]: ")?.1));
        for link in
            inline.chain(defined).filter(|link| !link.starts_with("http") || link.contains(".md"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            let target = fs::read_to_string(target).unwrap_or_else(|_| panic!("{page:?}: {link}"));
            let slug = |heading: &str| {
                let kept = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                kept.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let mut headings = target.lines().filter(|line| line.starts_with('#'));
            assert!(anchor.is_empty() || headings.any(|it| slug(it) == anchor), "{page:?}: {link}");
        }
    }
}
