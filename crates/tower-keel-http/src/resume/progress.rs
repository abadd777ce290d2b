//! Which bytes of a file the caller has, what to ask for, and which bytes of an answer are new.
//! Positions count from the start of the file, and an end is the position after the last byte.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode, Version,
    header::{
        CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, IF_MODIFIED_SINCE,
        IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE, TRANSFER_ENCODING,
    },
    response::Parts,
};
use http_content_range::ContentRange;

use super::error::Obstacle;
use crate::hint::http_date;

pub(super) struct Progress {
    /// The header that names this version of the file, or why the download can't be resumed.
    validator: Result<(HeaderName, HeaderValue), Obstacle>,
    /// A validator tells versions of one file apart, not files. A host or a signed query may vary.
    path: Option<String>,
    modified: Option<HeaderValue>,
    encoding: Option<HeaderValue>,
    size: Option<u64>,
    /// The first position that the caller does not have, and the end of what it was promised.
    next: u64,
    end: Option<u64>,
    /// What is left of the answer that is being read.
    part: Part,
    asks_for_ranges: bool,
}

/// The head of a 200 or a 206.
#[derive(Clone, Copy)]
pub(super) struct Answer<'a> {
    pub(super) status: StatusCode,
    pub(super) version: Version,
    pub(super) headers: &'a HeaderMap,
    /// Of its URL after any redirects, if the client tells that.
    pub(super) path: Option<&'a str>,
}

/// What an answer holds.
#[derive(Clone, Copy, Default)]
struct Part {
    start: u64,
    end: Option<u64>,
    size: Option<u64>,
}

/// Why an answer is of no use.
pub(super) enum Unusable {
    Ever(Obstacle),
    /// Another may be.
    Now,
}

impl<'a> Answer<'a> {
    pub(super) fn of(head: &'a Parts, path: Option<&'a str>) -> Self {
        Self { status: head.status, version: head.version, headers: &head.headers, path }
    }
}

impl Part {
    /// `None` if the headers name no single range, or contradict each other.
    fn of(Answer { status, headers, .. }: Answer<'_>) -> Option<Self> {
        let length = headers.get(CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok());
        let Some(range) = headers.get(CONTENT_RANGE) else {
            return (status == StatusCode::OK).then_some(Self {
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
        length.is_none_or(|length| length == end - start).then_some(Self {
            start,
            end: Some(end),
            size,
        })
    }
}

impl Progress {
    pub(super) fn new(first @ Answer { headers, path, .. }: Answer<'_>) -> Self {
        let (validator, part) = match Part::of(first) {
            Some(part) => (strong_validator(headers).ok_or(Obstacle::NoValidator), part),
            None => (Err(Obstacle::NoSingleRange), Part::default()),
        };
        let encoding = headers.get(CONTENT_ENCODING).cloned();
        Self {
            validator,
            path: path.map(str::to_owned),
            modified: headers.get(LAST_MODIFIED).cloned(),
            encoding,
            size: part.size,
            next: part.start,
            end: part.end,
            part,
            asks_for_ranges: true,
        }
    }

    pub(super) fn left(&self) -> Option<u64> {
        self.end.map(|end| end.saturating_sub(self.next))
    }

    /// Whether an answer that has ended with no error was the last.
    pub(super) fn is_done_at_its_end(&self) -> bool {
        match self.left() {
            Some(left) => left == 0,
            None => self.part.end.is_none() && self.part.start == self.next,
        }
    }

    /// Whether the answer has brought all that it said it would.
    pub(super) fn part_is_whole(&self) -> bool {
        self.part.end == Some(self.part.start)
    }

    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        self.validator.as_ref().err().copied()
    }

    /// The bytes that the caller lacks among the answer's next `data`.
    pub(super) fn take(&mut self, data: Bytes) -> Bytes {
        let start = self.part.start;
        let arrived = start.saturating_add(data.len() as u64);
        self.part.start = self.part.end.map_or(arrived, |end| end.min(arrived));
        let end = self.end.map_or(self.part.start, |end| end.min(self.part.start));
        if end <= self.next {
            return Bytes::new();
        }
        let new = data.slice((self.next - start) as usize..(end - start) as usize);
        self.next = end;
        new
    }

    /// Makes the original request's `headers` ask for the rest.
    pub(super) fn ask(&self, headers: &mut HeaderMap) {
        // A 304 would be of no use now.
        for name in [RANGE, IF_RANGE, IF_NONE_MATCH, IF_MODIFIED_SINCE] {
            headers.remove(name);
        }
        let range = match self.end {
            Some(end) => format!("bytes={}-{}", self.next, end.saturating_sub(1)),
            // With one byte again, the range is not empty if the cut came at the very end.
            None => format!("bytes={}-", self.next.saturating_sub(1)),
        };
        if let (Ok((_, version)), Ok(range), true) =
            (&self.validator, HeaderValue::try_from(range), self.asks_for_ranges)
        {
            // `insert` would panic on a map that is full. With no range the answer is only longer.
            let _ =
                (headers.try_insert(RANGE, range), headers.try_insert(IF_RANGE, version.clone()));
        }
    }

    /// Goes on with this `answer`, if it is of the same file.
    pub(super) fn accept(&mut self, answer: Answer<'_>) -> Result<(), Unusable> {
        let Answer { status, version, headers, path } = answer;
        let (name, value) =
            self.validator.as_ref().map_err(|&obstacle| Unusable::Ever(obstacle))?;
        match headers.get(name) {
            Some(given) if given == value => {}
            None if status != StatusCode::OK => return Err(Unusable::Ever(Obstacle::NoValidator)),
            _ => return Err(Unusable::Ever(Obstacle::Changed)),
        }
        let is_redated = self
            .modified
            .as_ref()
            .zip(headers.get(LAST_MODIFIED))
            .is_some_and(|(was, is)| was != is);
        if is_redated || self.path.as_deref() != path {
            return Err(Unusable::Ever(Obstacle::Changed));
        }
        let part = Part::of(answer).ok_or(Unusable::Now)?;
        // A client beneath that decompresses removes the length and the encoding. The bytes that we have
        // counted are then not those of a range.
        let is_encoded_alike = headers.get(CONTENT_ENCODING) == self.encoding.as_ref();
        let may_be_decoded =
            self.end.is_none() && status != StatusCode::OK && !headers.contains_key(CONTENT_LENGTH);
        if self.end.is_none() && self.asks_for_ranges && (may_be_decoded || !is_encoded_alike) {
            self.asks_for_ranges = false;
            return Err(Unusable::Now);
        }
        if !is_encoded_alike || self.size.zip(part.size).is_some_and(|(was, is)| was != is) {
            return Err(Unusable::Ever(Obstacle::Changed));
        }
        // Such an answer ends when its connection does, so a cut would pass for the end of the file.
        let is_open_ended = self.end.or(part.end).is_none()
            && version < Version::HTTP_2
            && !headers.contains_key(TRANSFER_ENCODING);
        if part.start > self.next || may_be_decoded || is_open_ended {
            return Err(Unusable::Now);
        }
        if part.size.is_some_and(|size| size < self.next) {
            return Err(Unusable::Ever(Obstacle::Changed));
        }
        (self.part, self.size, self.end) = (part, self.size.or(part.size), self.end.or(part.size));
        Ok(())
    }
}

/// RFC 9110, 8.8.2.2 and 13.1.5. A file may change twice within the second that its date names.
fn strong_validator(headers: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
    if let Some(tag) = headers.get(ETAG) {
        return (!tag.is_empty() && !tag.as_bytes().starts_with(b"W/"))
            .then(|| (ETAG, tag.clone()));
    }
    let date = |name| http_date(headers.get(name)?.to_str().ok()?);
    let age = date(DATE)?.duration_since(date(LAST_MODIFIED)?).ok()?;
    (age >= Duration::from_secs(1)).then(|| (LAST_MODIFIED, headers[LAST_MODIFIED].clone()))
}
