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
