//! Any bytes as a file of each format.
#![no_main]

use std::{env, fs, process};

use tower_keel::config::Config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for extension in ["toml", "json", "yaml"] {
        let path = env::temp_dir().join(format!("keel-fuzz-{}.{extension}", process::id()));
        fs::write(&path, bytes).unwrap();
        let result = Config::from_path(&path);
        fs::remove_file(&path).unwrap();
        assert!(result.is_ok() || result.is_err_and(|error| !error.to_string().is_empty()));
    }
});
