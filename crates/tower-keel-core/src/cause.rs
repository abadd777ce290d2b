use std::fmt;

/// What happened, in words that are safe to log, such as `status 503`.
///
/// The label is a constant, so no text of a request or an error can get into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    label: &'static str,
    code: Option<u16>,
}

impl Cause {
    /// A cause such as `timeout`.
    pub const fn new(label: &'static str) -> Self {
        Self { label, code: None }
    }

    /// Adds a number, as in `status 503`.
    #[must_use]
    pub const fn with_code(self, code: u16) -> Self {
        Self { code: Some(code), ..self }
    }

    /// The words.
    pub const fn label(&self) -> &'static str {
        self.label
    }

    /// The number, if there is one.
    pub const fn code(&self) -> Option<u16> {
        self.code
    }
}

impl From<&'static str> for Cause {
    fn from(label: &'static str) -> Self {
        Self::new(label)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Some(code) => write!(f, "{} {code}", self.label),
            None => f.write_str(self.label),
        }
    }
}
