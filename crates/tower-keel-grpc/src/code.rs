//! Status codes: their names, their verdicts, and sets of them.

use http::StatusCode;
use tonic::Code;
use tower_keel_core::{Retryable, Verdict, internal::protocol::Reach};

/// By number.
const NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The name of `code` as gRPC spells it, such as `NOT_FOUND`.
fn code_name(code: Code) -> &'static str {
    NAMES[code as usize]
}

/// The code with this `name` as gRPC spells it, such as `NOT_FOUND`, in any letter case.
pub fn from_name(name: &str) -> Option<Code> {
    from_number(NAMES.iter().position(|known| known.eq_ignore_ascii_case(name))? as u64)
}

pub(crate) fn from_number(number: u64) -> Option<Code> {
    (number < NAMES.len() as u64).then(|| Code::from_i32(number as i32))
}

/// The code of an answer without `grpc-status`, as from a proxy.
pub(crate) fn from_http(status: StatusCode) -> Code {
    match status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    }
}

/// The code of a stream that was reset with this HTTP/2 error code.
pub(crate) fn from_reset(reason: u16) -> Code {
    match reason {
        0x8 => Code::Cancelled,
        0xb => Code::ResourceExhausted,
        0xc => Code::PermissionDenied,
        _ => Code::Internal,
    }
}

/// What `code` means for the backend's health. Whether it is retried is decided apart.
pub(crate) fn verdict(code: Code) -> Verdict {
    let verdict = match code {
        Code::Ok => Verdict::success(),
        Code::Cancelled => Verdict::local(),
        // A response that is too large gets this code too.
        Code::ResourceExhausted => Verdict::throttled().with_reach(Reach::Unknown),
        Code::Unavailable | Code::DeadlineExceeded => Verdict::transient(),
        Code::Unknown | Code::Internal | Code::DataLoss => Verdict::broken(),
        Code::InvalidArgument
        | Code::NotFound
        | Code::AlreadyExists
        | Code::PermissionDenied
        | Code::FailedPrecondition
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unimplemented
        | Code::Unauthenticated => Verdict::permanent(),
    };
    verdict.with_cause(code_name(code))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CodeSet {
    bits: u32,
    /// The user chose the codes, and so says that they are safe to retry on the method.
    is_given: bool,
}

impl CodeSet {
    pub(crate) const DEFAULT: Self = Self { bits: 1 << Code::Unavailable as u32, is_given: false };

    /// As the note of a provisional verdict, by which the status in the trailers is then judged. `OK` is
    /// never retried, and the other 16 codes fit.
    pub(crate) fn to_note(self) -> u16 {
        (self.bits >> 1) as u16
    }

    pub(crate) fn from_note(note: u16) -> Self {
        Self { bits: u32::from(note) << 1, is_given: false }
    }

    pub(crate) fn given(self) -> Self {
        Self { is_given: true, ..self }
    }

    pub(crate) fn retryable(self, code: Code) -> Retryable {
        match code != Code::Ok && self.bits & (1 << code as u32) != 0 {
            true if self.is_given => Retryable::Always,
            true => Retryable::IfIdempotent,
            false => Retryable::Never,
        }
    }
}

impl FromIterator<Code> for CodeSet {
    fn from_iter<I: IntoIterator<Item = Code>>(codes: I) -> Self {
        Self { bits: codes.into_iter().fold(0, |set, code| set | 1 << code as u32), is_given: true }
    }
}
