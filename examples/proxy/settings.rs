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
    toml::from_str(&text).map_err(|error| {
        // Its `Display` would quote the line, which may be a URL with a password.
        let before = error.span().and_then(|span| text.get(..span.start));
        let place = before.map(|text| format!("line {}: ", text.split('\n').count()));
        [&place.unwrap_or_default(), error.message()].concat().into()
    })
}

/// Has the file read anew and given to `apply` at each SIGHUP. A bad one changes nothing.
#[cfg(unix)]
pub fn reload_on_sighup(
    path: &Path,
    apply: impl Fn(&Config) + Send + 'static,
) -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let (path, mut hangups) = (path.to_owned(), signal(SignalKind::hangup())?);
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match tokio::task::block_in_place(|| read(&path).map(|config| apply(&config))) {
                Ok(()) => eprintln!("reloaded {}", path.display()),
                Err(error) => eprintln!("proxy: keeping the old settings: {error}"),
            }
        }
    });
    Ok(())
}
