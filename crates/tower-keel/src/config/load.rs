//! Reading a file from the disk.

use std::{
    error::Error,
    fmt,
    fs::File,
    io::{self, Read},
    marker::PhantomData,
    path::{Path, PathBuf},
};

use super::{
    Config,
    faults::{Fault, read_or_list},
    format::{Format, Located},
    tree::Tree,
};

const MAX_BYTES: u64 = 16 << 20;

/// Why a file could not be loaded. It prints a line for each fault, with the file, the line and the key. It never quotes
/// the file, which may hold a secret.
pub struct FileError {
    path: PathBuf,
    faults: Vec<Located>,
    source: Option<io::Error>,
}

impl Config {
    /// Reads a file: as JSON or YAML if its name ends in `.json`, `.yaml` or `.yml`, and else as TOML. It may have up to
    /// 16 MiB, in UTF-8, or in UTF-16 with a byte order mark. An empty one gives the defaults.
    ///
    /// ```no_run
    /// let config = tower_keel::config::Config::from_path("keel.toml")?;
    /// # Ok::<(), tower_keel::config::FileError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If it can't be read or parsed, or has settings that are wrong. Of those, up to 20 are listed.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                let unread = FileError::new(path, &error.to_string());
                FileError { source: Some(error), ..unread }
            })?;

        if bytes.len() as u64 > MAX_BYTES {
            return Err(FileError::new(path, "the file is over 16 MiB"));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Self::parse(&text, Format::of(path)).map_err(|faults| FileError {
            path: path.into(),
            faults,
            source: None,
        })
    }

    fn parse(text: &str, named: Option<Format>) -> Result<Self, Vec<Located>> {
        let format = named.unwrap_or(Format::Toml);
        let Tree(document) = match text.trim() {
            // An empty text is no JSON.
            "" => Tree(serde_json::Value::Null),
            _ => format.parse(text, PhantomData).map_err(|mut fault| {
                fault.message.extend(
                    likely_cause(text, named, fault.line).map(|cause| format!("; {cause}")),
                );
                vec![fault]
            })?,
        };
        read_or_list(document).map_err(|faults| {
            let locate = |Fault { invalid, keys }| Located {
                line: format.line_of(text, &keys),
                message: invalid.to_string(),
            };
            let mut faults: Vec<_> = faults.into_iter().map(locate).collect();
            faults.sort_by_key(|fault| fault.line);
            faults
        })
    }
}

/// What a parser's words for a fault in this `line` would not show.
fn likely_cause(text: &str, named: Option<Format>, line: Option<usize>) -> Option<&'static str> {
    let line = line
        .and_then(|line| text.lines().nth(line.checked_sub(1)?))
        .unwrap_or_default()
        .trim_start();
    Some(match named {
        _ if line.starts_with("```") => "remove Markdown's fence",
        Some(Format::Json) if line.starts_with(['/', '#']) => "JSON has no comments",
        _ if text.contains('\u{a0}') => {
            "the file has a no-break space, as text from a web page may"
        }
        None => "it was read as TOML, since its name does not end in .json, .yaml or .yml",
        Some(_) => return None,
    })
}

impl FileError {
    pub(super) fn new(path: &Path, message: &str) -> Self {
        Self {
            path: path.into(),
            faults: vec![Located { line: None, message: message.into() }],
            source: None,
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, Located { line, message }) in self.faults.iter().enumerate() {
            write!(f, "{}{}", if at > 0 { "\n" } else { "" }, self.path.display())?;
            line.iter().try_for_each(|line| write!(f, ", line {line}"))?;
            write!(f, ": {message}")?;
        }
        Ok(())
    }
}

// This is what `?` in `main` prints.
impl fmt::Debug for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Its source is the `io::Error`, if the file could not be read.
impl Error for FileError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_ref().map(|error| error as _)
    }
}
