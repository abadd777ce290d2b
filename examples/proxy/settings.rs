//! The configuration file.

use std::{fs, path::Path};

use tower::BoxError;
use tower_keel::config::Config;

pub fn read(path: &Path) -> Result<Config, String> {
    let config = fs::read(path).map_err(BoxError::from).and_then(|bytes| parse(&bytes));
    config.map_err(|error| format!("{}: {}", path.display(), error.to_string().trim_end()))
}

pub fn parse(bytes: &[u8]) -> Result<Config, BoxError> {
    // Windows' editors and PowerShell put a byte order mark first, and some write UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    Ok(toml::from_str(&text)?)
}
