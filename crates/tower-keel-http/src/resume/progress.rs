//! Which bytes of a file the caller has, what to ask for, and which bytes of an answer are new.

use std::mem;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{
        CONTENT_LENGTH, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE,
        LAST_MODIFIED, RANGE,
    },
};

use super::{
    answer::{Answer, Part},
    error::Obstacle,
};

/// How many of the caller's last bytes are compared with an answer that has them again.
const OVERLAP: usize = 64;

pub(super) struct Progress {
    /// The header that names this version of the file, or why the download can't be resumed.
    validator: Result<(HeaderName, HeaderValue), Obstacle>,
    /// A validator tells versions of one file apart, not files. But where a redirect chose the path, that may
    /// hold a fresh token each time, and is not kept here.
    path: Option<String>,
    /// The last bytes that the caller has.
    tail: Vec<u8>,
    /// They are asked for again: after such a redirect, if the validator is a date, which a 206 may leave out, and
    /// if the bytes may be decoded.
    is_in_doubt: bool,
    /// The first answer had no length, as when a client beneath decompresses it. Ranges then count other bytes.
    may_be_decoded: bool,
    modified: Option<HeaderValue>,
    encoding: Option<HeaderValue>,
    size: Option<u64>,
    /// The first position that the caller does not have, and the end of what it was promised.
    next: u64,
    end: Option<u64>,
    /// What is left of the answer that is being read.
    part: Part,
    asks_for_ranges: bool,
    /// Another answer would be of no use, or start over and fall quiet in the same way.
    is_waited_for: bool,
    /// The present answer has ignored the range.
    has_started_over: bool,
    /// Where an answer was last left for its silence.
    quiet_at: Option<u64>,
}

/// Why an answer is of no use.
pub(super) enum Unusable {
    Ever(Obstacle),
    /// Another may be.
    Now,
}

const CHANGED: Unusable = Unusable::Ever(Obstacle::Changed);

impl Progress {
    pub(super) fn new(first: Answer<'_>, asked_path: &str) -> Self {
        let (validator, part) = match first.part() {
            Some(part) => (first.strong_validator().ok_or(Obstacle::NoValidator), part),
            None => (Err(Obstacle::NoSingleRange), Part::default()),
        };
        let is_redirected = first.path.is_some_and(|path| path != asked_path);
        let (is_dated, may_be_decoded) =
            (validator.as_ref().is_ok_and(|(name, _)| name != ETAG), part.end.is_none());
        Self {
            validator,
            path: first.path.filter(|_| !is_redirected).map(str::to_owned),
            tail: Vec::new(),
            is_in_doubt: is_redirected || is_dated || may_be_decoded,
            may_be_decoded,
            modified: first.headers.get(LAST_MODIFIED).cloned(),
            encoding: first.encoding().cloned(),
            size: part.size,
            next: part.start,
            end: part.end,
            part,
            asks_for_ranges: !first.is_transcoded(),
            is_waited_for: first.refuses_ranges() || first.is_transcoded(),
            has_started_over: false,
            quiet_at: None,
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

    /// Notes that the answer has fallen quiet, and tells whether another could do better.
    pub(super) fn gives_up_on_silence(&mut self) -> bool {
        let is_again = self.quiet_at.replace(self.part.start) == Some(self.part.start);
        self.is_waited_for |= is_again && self.has_started_over;
        self.validator.is_ok() && !self.is_waited_for
    }

    /// No other answer can go on from the quiet one, so that is all that there is.
    pub(super) fn wait_for_good(&mut self) {
        self.is_waited_for = true;
    }

    /// The bytes that the caller lacks among the answer's next `data`. `None` if the others are not the caller's.
    pub(super) fn take(&mut self, data: Bytes) -> Option<Bytes> {
        let start = self.part.start;
        let arrived = start.saturating_add(data.len() as u64);
        self.part.start = self.part.end.map_or(arrived, |end| end.min(arrived));
        let end = self.end.map_or(self.part.start, |end| end.min(self.part.start));

        let mut known = (start..self.next).rev().zip(self.tail.iter().rev());
        if known.any(|(at, byte)| at < end && data[(at - start) as usize] != *byte) {
            if self.may_be_decoded && !self.has_started_over && mem::take(&mut self.asks_for_ranges)
            {
                (self.size, self.end) = (None, None);
            } else {
                self.validator = Err(Obstacle::Changed);
            }
            return None;
        }
        if end <= self.next {
            return Some(Bytes::new());
        }
        let new = data.slice((self.next - start) as usize..(end - start) as usize);
        self.next = end;
        self.tail.extend_from_slice(&new[new.len().saturating_sub(OVERLAP)..]);
        self.tail.drain(..self.tail.len().saturating_sub(OVERLAP));
        Some(new)
    }

    /// Makes the original request's `headers` ask for the rest.
    pub(super) fn ask(&self, headers: &mut HeaderMap) {
        // A 304 would be of no use now.
        for name in [RANGE, IF_RANGE, IF_NONE_MATCH, IF_MODIFIED_SINCE] {
            headers.remove(name);
        }
        // With no known end, the overlap also keeps the range from being empty if the cut came at the very end.
        let first = self.next - if self.is_in_doubt { self.tail.len() as u64 } else { 0 };
        let last = self.end.map(|end| end.saturating_sub(1).to_string()).unwrap_or_default();
        let range = format!("bytes={first}-{last}");
        if let (Ok((name, version)), Ok(range), true) =
            (&self.validator, HeaderValue::try_from(range), self.asks_for_ranges)
        {
            // `insert` would panic on a map that is full. With no range the answer is only longer.
            let _ =
                (headers.try_insert(RANGE, range), headers.try_insert(IF_RANGE, version.clone()));
            // A 206 need not show its date, so a server that ignores `If-Range` is asked in this way too.
            if name == LAST_MODIFIED {
                let _ = headers.try_insert(IF_UNMODIFIED_SINCE, version.clone());
            }
        }
    }

    /// Goes on with this `answer`, if it is of the same file.
    pub(super) fn accept(&mut self, answer: Answer<'_>) -> Result<(), Unusable> {
        self.check_version(answer)?;
        let part = answer.part();
        if !self.counts_alike(answer, part) {
            // Asked for all of it, the server may encode it as it did at first.
            let is_unclear = self.end.is_none()
                || answer.status != StatusCode::OK && answer.encoding().is_none();
            let may_start_over = mem::take(&mut self.asks_for_ranges) && is_unclear;
            return Err(if may_start_over { Unusable::Now } else { CHANGED });
        }
        let part = part.ok_or(Unusable::Now)?;
        if part
            .size
            .is_some_and(|size| size < self.next || self.size.is_some_and(|was| was != size))
        {
            return Err(CHANGED);
        }
        // Such an answer ends when its connection does, so a cut would pass for the end of the file.
        let is_open_ended = self.end.or(part.end).is_none() && answer.lacks_framing();
        if part.start > self.next || is_open_ended {
            return Err(Unusable::Now);
        }
        self.has_started_over = answer.status == StatusCode::OK && part.start < self.next;
        (self.part, self.size, self.end) = (part, self.size.or(part.size), self.end.or(part.size));
        Ok(())
    }

    fn check_version(
        &self,
        Answer { status, headers, path, .. }: Answer<'_>,
    ) -> Result<(), Unusable> {
        let (name, value) =
            self.validator.as_ref().map_err(|&obstacle| Unusable::Ever(obstacle))?;
        match headers.get(name) {
            Some(given) if given == value => {}
            None if status == StatusCode::OK => return Err(CHANGED),
            // RFC 9110, 15.3.7: in answer to `If-Range`, a 206 must repeat its tag but not its date.
            None if name == LAST_MODIFIED => {}
            None => return Err(Unusable::Ever(Obstacle::NoValidator)),
            Some(_) => return Err(CHANGED),
        }
        let is_redated = self
            .modified
            .as_ref()
            .zip(headers.get(LAST_MODIFIED))
            .is_some_and(|(was, is)| was != is);
        let has_moved = self.path.as_deref().is_some_and(|was| Some(was) != path);
        if is_redated || has_moved { Err(CHANGED) } else { Ok(()) }
    }

    /// Whether the bytes of `answer` are encoded as the caller's are.
    fn counts_alike(&self, answer: Answer<'_>, part: Option<Part>) -> bool {
        let is_alike = answer.encoding() == self.encoding.as_ref();
        if answer.status == StatusCode::OK {
            return is_alike;
        }
        let size = part.and_then(|it| it.size);
        let is_too_small = self.may_be_decoded && size.is_some_and(|size| size < self.next);
        if is_too_small || !self.asks_for_ranges || answer.is_transcoded() {
            false
        } else if is_alike {
            // A client beneath that decompresses removes the length and the encoding.
            self.end.is_some() || answer.headers.contains_key(CONTENT_LENGTH)
        } else {
            // A 206 may leave its encoding out, but some servers pack only what is asked for whole. The size tells.
            answer.encoding().is_none() && size.is_some() && size == self.size
        }
    }
}
