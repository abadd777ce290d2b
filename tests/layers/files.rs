//! Loading and reloading a config from the disk.

use std::{fs, io, path::PathBuf};

use support::{log::Log, *};
use tempfile::TempDir;
use tower::{Layer, ServiceExt};
use tower_keel::{
    config::{Config, ConfigLayer},
    find_error,
};

use crate::failover::Backend;

fn saved(name: &str, bytes: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    (folder, path)
}

fn load(name: &str, bytes: impl AsRef<[u8]>) -> Result<ConfigLayer<AsTold, ()>, String> {
    let (folder, path) = saved(name, bytes);
    let prefix = format!("{}{}", folder.path().display(), std::path::MAIN_SEPARATOR);
    Config::from_path(path)
        .map(|it| it.to_layer(as_told()))
        .map_err(|it| format!("{it:?}").replace(&prefix, ""))
}

async fn attempts(layer: &ConfigLayer<AsTold, ()>) -> usize {
    let backend = Backend::new([FAIL]);
    layer.handle().reset();
    layer.layer(backend.clone()).oneshot(()).await.unwrap_err();
    backend.attempts()
}

const TOML: &str = "# café\nname = 2024\n\n[retry]\nmax_attempts = 2\n";
const JSON: &str = "{\n  \"$schema\": \"./keel.json\",\n  \"name\": 2024,\n  \"retry\": { \"maxAttempts\": 2 }\n}\n";
const YAML: &str = "# café\nname: 2024\nx-base: &base\n  max_attempts: 9\n  jitter: none\nretry:\n  <<: *base\n  max_attempts: 2\n";

#[tokio::test(start_paused = true)]
async fn each_format_loads_however_it_was_saved() {
    for (name, text) in
        [("a.toml", TOML), ("a.conf", TOML), ("a.json", JSON), ("a.yaml", YAML), ("A.YML", YAML)]
    {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [
            text.as_bytes().to_vec(),
            marked.as_bytes().to_vec(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.chars().map(|latin_1| latin_1 as u8).collect(),
        ] {
            let layer = load(name, bytes).unwrap();
            assert_eq!(
                (attempts(&layer).await, layer.handle().circuits()[0].name()),
                (2, "2024"),
                "{name}"
            );
        }
    }
    let other_parser = serde_norway::from_str::<Config>(YAML).unwrap().to_layer(as_told());
    assert_eq!(attempts(&other_parser).await, 2);
}

#[test]
fn a_name_is_the_text_that_was_typed() {
    for (file, text, name) in [
        ("a.yaml", "name: no", "no"),
        ("a.yaml", "name: 007", "007"),
        ("a.yaml", "name: 1.5", "1.5"),
        ("a.yaml", "name: 2024-05-01", "2024-05-01"),
        ("a.toml", "name = 2024-05-01", "2024-05-01"),
        ("a.json", r#"{"name": true}"#, "true"),
    ] {
        assert_eq!(load(file, text).unwrap().handle().circuits()[0].name(), name);
    }
    let error = load("a.toml", b"\nname = 'caf\xe9'").unwrap_err();
    assert!(error.starts_with("a.toml, line 2: a value is not in UTF-8"), "{error}");
}

#[test]
fn every_fault_is_listed_with_its_file_line_and_key() {
    let toml = "[retry]\nMaxAttempts = 0\nbase_dely = '1s'\n[hedge]\nmax_attempts = 2\n[routes.'/a.b'.deadline]\ncall = 5";
    let json = "{\"retry\": {\n\"MaxAttempts\": 0,\n\"base_dely\": \"1s\"},\n\"hedge\": {\n\"max_attempts\": 2},\n\
                \"routes\": {\"/a.b\": {\"deadline\": {\n\"call\": 5}}}}";
    let yaml = "retry:\n  MaxAttempts: 0\n  base_dely: 1s\nhedge:\n  max_attempts: 2\nroutes: { /a.b: { deadline: {\n  call: 5 } } }";
    for (name, text) in [("a.toml", toml), ("a.json", json), ("a.yaml", yaml)] {
        let error = load(name, text).unwrap_err();
        let starts = [
            "line 2: `retry.max_attempts` is 0, but must be at least 1",
            "line 3: `retry.base_dely` is not a setting",
            "line 4: `hedge.delay` is missing",
            r#"line 7: `routes."/a.b".deadline.call` is 5, but"#,
        ];
        assert_eq!(error.lines().count(), starts.len(), "{error}");
        for (line, start) in error.lines().zip(starts) {
            assert!(line.starts_with(&format!("{name}, {start}")), "{error}");
        }
    }
}

#[test]
fn one_fault_is_not_told_as_several() {
    for text in [
        "hedge.delay = 5",
        "cooldown = { rate = 'x', burst = 2 }",
        "preset = 'lmm'\nbuffer.only = [429]",
    ] {
        assert_eq!(load("a.toml", text).unwrap_err().lines().count(), 1, "{text}");
    }
    let many: String = (0..100).map(|n| format!("key{n} = 1\n")).collect();
    assert_eq!(load("a.toml", many).unwrap_err().lines().count(), 20);
}

#[test]
fn no_error_shows_a_secret() {
    for (name, text, line) in [
        ("a.toml", "[redis]\nurl = redis://:hunter2@a", 2),
        ("a.toml", "[redis]\nurl = 'redis://:hunter2@a", 2),
        ("a.toml", "[redis]\nurl = 'redis://:hunter2@a:b'", 2),
        ("a.toml", "\nredis = 'hunter2'", 2),
        ("a.toml", "[redis]\nuri = 'redis://:hunter2@a'", 1),
        ("a.toml", "redis.url = ['redis://:hunter2@a']", 1),
        ("a.toml", "[hosts.'https://me:hunter2@a'.retry]", 1),
        ("a.conf", "redis:\n  url: redis://:hunter2@a", 1),
        ("a.json", "{\"redis\": {\n\"url\": redis://:hunter2@a}}", 2),
        ("a.json", "\"redis://:hunter2@a\"", 0),
        ("a.yaml", "redis:\n  url: \"redis://:hunter2@a\nname: b", 2),
        ("a.yaml", "redis:\n  url: redis://:hunter2@a\n   prefix: b", 3),
        ("a.yaml", "redis:\n  url: redis://a\n  url: redis://:hunter2@a", 3),
        ("a.yaml", "members:\n  a: { url: 'http://a', bearer hunter2 }", 2),
        ("a.yaml", "members:\n  a:\n    bearer: *hunter2", 3),
        ("a.yaml", "members:\n  a:\n    bearer: !hunter2", 0),
        ("a.yaml", "name:\n  bearer: hunter2", 1),
    ] {
        let error = load(name, text).unwrap_err();
        let has_line = line == 0 || error.contains(&format!("{name}, line {line}: "));
        assert!(
            has_line && error.starts_with(name) && !error.contains("hunter2"),
            "{text}: {error}"
        );
    }
}

#[test]
fn a_syntax_error_names_a_cause_that_is_hard_to_see() {
    for (name, text, cause) in [
        ("a.yaml", "name:\u{a0}a\nretry:", "no-break space"),
        ("a.toml", "```toml\nname = 'a'", "fence"),
        ("a.json", "{\n  // why\n}", "no comments"),
        ("a.txt", "name: a", "read as TOML"),
    ] {
        let error = load(name, text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let error = Config::from_path("no such.toml").unwrap_err();
    assert!(error.to_string().starts_with("no such.toml: "));
    assert_eq!(find_error::<io::Error>(&error).unwrap().kind(), io::ErrorKind::NotFound);
    assert_eq!(
        load("a.toml", vec![b' '; 17 << 20]).unwrap_err(),
        "a.toml: the file is over 16 MiB"
    );
}

#[tokio::test(start_paused = true)]
async fn an_empty_file_is_the_defaults_at_the_start_and_changes_nothing_later() {
    for (name, text) in [
        ("a.toml", ""),
        ("a.toml", "# soon\n"),
        ("a.json", "\u{feff} \n"),
        ("a.yaml", "---\n"),
        ("a.yaml", "# soon"),
    ] {
        assert_eq!(attempts(&load(name, text).unwrap()).await, 4);

        let (layer, (_folder, path), log) =
            (load("a.toml", "retry.enabled = false").unwrap(), saved(name, text), Log::capture());
        assert!(layer.reload_from(&path).unwrap_err().to_string().contains("the file is empty"));
        layer.reload(&Config::from_path(&path).unwrap());
        layer.reload(&toml::from_str("").unwrap());
        assert_eq!(
            log.lines().iter().filter(|line| line.contains("the old settings stay")).count(),
            2
        );
        assert_eq!(attempts(&layer).await, 1);

        layer.reload(&Config::default());
        assert_eq!(attempts(&layer).await, 4);
    }
    let (layer, (_folder, path)) = (load("a.toml", "").unwrap(), saved("a.yaml", YAML));
    layer.reload_from(path).unwrap();
    assert_eq!(attempts(&layer).await, 2);
}

#[tokio::test(start_paused = true)]
async fn every_section_that_does_not_fit_is_reported_once() {
    let text = "http.llm = true\ngrpc.idempotent = true\nbuffer.limit = 9\n[resume]\n[concurrency]\n[routes.'/a'.resume]";
    let (layer, log) = (load("a.toml", text).unwrap(), Log::capture());
    for _ in 0..2 {
        attempts(&layer).await;
    }
    for section in ["[http]", "[grpc]", "[buffer]", "[resume]", "[concurrency]"] {
        let told = log
            .lines()
            .into_iter()
            .filter(|line| line.starts_with("WARN") && line.contains(section));
        assert_eq!(told.count(), 1, "{section}");
    }
}
