//! What the head of a 200 or a 206 says of its bytes. Positions count from the start of the file, and an end is
//! the position after the last byte.

use std::time::Duration;

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode, Version,
    header::{ACCEPT_RANGES, CONTENT_RANGE, DATE, ETAG, LAST_MODIFIED, TRANSFER_ENCODING},
    response::Parts,
};
use http_content_range::ContentRange;

use crate::{
    hint::http_date,
    message::{content_encoding, content_length},
    vendor::{STORED_ENCODING, TRANSFORMATIONS},
};

#[derive(Clone, Copy)]
pub(super) struct Answer<'a> {
    pub(super) status: StatusCode,
    version: Version,
    pub(super) headers: &'a HeaderMap,
    /// Of its URL after any redirects, if the client tells that.
    pub(super) path: Option<&'a str>,
}

/// What an answer holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Part {
    pub(super) start: u64,
    pub(super) end: Option<u64>,
    pub(super) size: Option<u64>,
}

impl<'a> Answer<'a> {
    pub(super) fn of(head: &'a Parts, path: Option<&'a str>) -> Self {
        Self { status: head.status, version: head.version, headers: &head.headers, path }
    }

    /// `None` if the headers name no single range, or contradict each other.
    pub(super) fn part(self) -> Option<Part> {
        let length = content_length(self.headers);
        let Some(range) = self.headers.get(CONTENT_RANGE).filter(|_| !self.is_transcoded()) else {
            return (self.status == StatusCode::OK).then_some(Part {
                start: 0,
                end: length,
                size: length,
            });
        };
        let (start, last, size) = match ContentRange::parse_bytes(range.as_bytes())? {
            ContentRange::Bytes(it) => (it.first_byte, it.last_byte, Some(it.complete_length)),
            ContentRange::UnboundBytes(it) => (it.first_byte, it.last_byte, None),
            ContentRange::Unsatisfied(_) => return None,
        };
        let end = last.checked_add(1)?;
        length.is_none_or(|length| length == end - start).then_some(Part {
            start,
            end: Some(end),
            size,
        })
    }

    /// RFC 9110, 8.8.2.2 and 13.1.5. A file may change twice within the second that its date names.
    pub(super) fn strong_validator(self) -> Option<(HeaderName, HeaderValue)> {
        if let Some(tag) = self.headers.get(ETAG) {
            return (!tag.is_empty() && !tag.as_bytes().starts_with(b"W/"))
                .then(|| (ETAG, tag.clone()));
        }
        let date = |name| http_date(self.headers.get(name)?.to_str().ok()?);
        let age = date(DATE)?.duration_since(date(LAST_MODIFIED)?).ok()?;
        (age >= Duration::from_secs(1))
            .then(|| (LAST_MODIFIED, self.headers[LAST_MODIFIED].clone()))
    }

    pub(super) fn encoding(self) -> Option<&'a HeaderValue> {
        content_encoding(self.headers)
    }

    /// Whether Cloud Storage has unpacked an object that it keeps packed. A range would count the packed bytes.
    pub(super) fn is_transcoded(self) -> bool {
        let is_packed = self.headers.get(STORED_ENCODING).is_some_and(|it| it == "gzip");
        let is_unpacked = self.headers.get(TRANSFORMATIONS).is_some_and(|it| it == "gunzipped");
        is_unpacked || is_packed && self.encoding().is_none()
    }

    pub(super) fn refuses_ranges(self) -> bool {
        self.headers.get(ACCEPT_RANGES).is_some_and(|it| it == "none")
    }

    /// Whether its body would end with its connection, if it had no length.
    pub(super) fn lacks_framing(self) -> bool {
        self.version < Version::HTTP_2 && !self.headers.contains_key(TRANSFER_ENCODING)
    }
}
