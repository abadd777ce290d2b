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
