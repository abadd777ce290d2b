//! What one layer keeps of a body, and when it stops.

use std::collections::VecDeque;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use tower_keel_core::internal::telemetry::BodyLimit;

use super::{
    receipt::{self, Issued, Receipt},
    store::Stored,
};

#[derive(Default)]
pub(super) enum Recording {
    On(Record),
    Refused(BodyLimit),
    /// Nobody will ask for a replay, or the source has failed.
    #[default]
    Off,
}

pub(super) struct Record {
    limit: usize,
    /// `None` until there are any.
    bytes: Option<Stored>,
    trailers: Option<HeaderMap>,
}

/// What earlier attempts read, and the present one has not.
#[derive(Default)]
pub(super) struct Backlog {
    chunks: VecDeque<Bytes>,
    /// Keeps the chunks charged, also once the recording has ended.
    bytes: Option<Stored>,
    read: usize,
    trailers: Option<HeaderMap>,
}

impl Recording {
    pub(super) fn up_to(limit: usize) -> Self {
        Self::On(Record { limit, bytes: None, trailers: None })
    }

    /// Keeps `frame`, unless the body has turned out to be over a limit.
    pub(super) fn add(
        &mut self,
        frame: &Frame<Bytes>,
        to_come: Option<u64>,
        issued: Option<Issued>,
    ) {
        let Some(data) = frame.data_ref().filter(|data| !data.is_empty()) else {
            if let Self::On(record) = self {
                record.trailers = frame.trailers_ref().cloned();
            }
            return;
        };
        let receipt = issued.and_then(|issued| issued.for_data(data));
        if let Self::On(record) = self
            && let Err(limit) = record.add(data, to_come, receipt.as_ref())
        {
            *self = Self::Refused(limit);
            // Otherwise a layer above has the say on this body.
            if receipt.is_none() {
                limit.emit_exceeded();
            }
        }
        match (&*self, receipt) {
            (Self::On(Record { bytes: Some(bytes), .. }), _) => {
                receipt::issue(data, || Receipt::Kept(bytes.clone()));
            }
            (_, Some(from_above)) => receipt::issue(data, || from_above),
            (Self::Refused(limit), None) => receipt::issue(data, || Receipt::Refused(*limit)),
            _ => {}
        }
    }

    /// All that has been read, if it is still kept.
    pub(super) fn backlog(&self) -> Option<Backlog> {
        let Self::On(Record { bytes, trailers, .. }) = self else { return None };
        let chunks = bytes.as_ref().map(Stored::chunks).unwrap_or_default();
        Some(Backlog { chunks, bytes: bytes.clone(), read: 0, trailers: trailers.clone() })
    }
}

impl Record {
    fn add(
        &mut self,
        data: &Bytes,
        to_come: Option<u64>,
        receipt: Option<&Receipt>,
    ) -> Result<(), BodyLimit> {
        let is_whole = self.bytes.is_none() && to_come == Some(0);
        let length = self.bytes.as_ref().map_or(0, Stored::len) + data.len();
        let to_come = to_come.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        if !is_whole && length.saturating_add(to_come.unwrap_or(0)) > self.limit {
            return Err(BodyLimit::Request);
        }
        match receipt {
            Some(Receipt::Kept(above)) if above.continues(self.bytes.as_ref(), data.len()) => {
                self.bytes = Some(above.clone());
            }
            // The room that the layer above has just given back is for other bodies.
            Some(Receipt::Refused(BodyLimit::Total)) => return Err(BodyLimit::Total),
            _ if is_whole => self.bytes = Some(Stored::whole(data.clone())),
            _ => {
                let to_come = to_come.unwrap_or(self.limit - length);
                self.bytes.get_or_insert_default().append(data, to_come)?;
            }
        }
        Ok(())
    }
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.trailers.is_none()
    }

    pub(super) fn pop(&mut self) -> Option<Frame<Bytes>> {
        let Some((data, bytes)) = self.chunks.pop_front().zip(self.bytes.as_ref()) else {
            return self.trailers.take().map(Frame::trailers);
        };
        self.read += data.len();
        receipt::issue(&data, || Receipt::Kept(bytes.first(self.read)));
        if self.chunks.is_empty() {
            self.bytes = None;
        }
        Some(Frame::data(data))
    }
}
