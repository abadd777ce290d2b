//! A scripted server of one file, with the habits that real ones have with ranges.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use proptest::sample::Index;
use support::Notes;
use tower::service_fn;
use tower_keel::BoxClient;

use crate::events::{Beat, Body, body, split};

pub type Server = BoxClient<Request<()>, Response<Body>>;
pub const SIZE: usize = 1000;

pub fn file(version: u8) -> Bytes {
    (0..SIZE).map(|at| (at % 251) as u8 ^ version).collect()
}

/// How the server treats one request.
#[derive(Clone, Debug)]
pub struct Turn {
    pub status: Option<u16>,
    pub version: u8,
    pub validator: &'static [(&'static str, &'static str)],
    pub ignores_range: bool,
    pub ignores_if_range: bool,
    pub starts_earlier: usize,
    pub starts_later: usize,
    pub at_most: usize,
    pub tells_size: bool,
    /// How many bytes it sends before this.
    pub ending: Option<(usize, Beat)>,
    pub splits: Vec<Index>,
}

pub const WHOLE: Turn = Turn {
    status: None,
    version: 0,
    validator: &[("etag", "\"0\"")],
    ignores_range: false,
    ignores_if_range: false,
    starts_earlier: 0,
    starts_later: 0,
    at_most: SIZE,
    tells_size: true,
    ending: None,
    splits: Vec::new(),
};

pub fn changed() -> Turn {
    Turn { version: 1, validator: &[("etag", "\"1\"")], ..WHOLE }
}

pub fn cut_after(bytes: usize) -> Turn {
    Turn { ending: Some((bytes, Beat::Cut)), ..WHOLE }
}

impl Turn {
    fn answer(&self, asked: &HeaderMap) -> Response<Body> {
        let mut response = Response::builder().status(self.status.unwrap_or(200));
        for &(name, value) in self.validator {
            response = response.header(name, value);
        }
        let is_same = asked
            .get("if-range")
            .is_none_or(|tag| self.validator.iter().any(|(_, own)| tag == own));
        let range = asked.get("range").filter(|_| {
            self.status.is_none() && !self.ignores_range && (is_same || self.ignores_if_range)
        });
        let mut part = 0..SIZE;
        if let Some(range) = range {
            let (first, last) =
                range.to_str().unwrap().strip_prefix("bytes=").unwrap().split_once('-').unwrap();
            let (first, end) = (
                first.parse::<usize>().unwrap(),
                last.parse().map_or(SIZE, |last: usize| last + 1),
            );
            assert!(first < end && end <= SIZE, "{range:?}");
            part = (first + self.starts_later).saturating_sub(self.starts_earlier)
                ..end.min(first + self.at_most);
            response = response
                .status(206)
                .header("content-range", format!("bytes {}-{}/{SIZE}", part.start, part.end - 1));
        }
        if self.tells_size || range.is_some() {
            response = response.header("content-length", part.len());
        } else {
            response = response.header("transfer-encoding", "chunked");
        }
        let (sent, ending) =
            self.ending.clone().map_or((SIZE, None), |(sent, beat)| (sent, Some(beat)));
        let mut beats =
            split(&file(self.version)[part.start..part.end.min(part.start + sent)], &self.splits);
        beats.extend(ending);
        response.body(body(beats)).unwrap()
    }
}

/// Takes these turns, and then repeats the last.
pub fn server(turns: impl Into<Arc<[Turn]>>) -> (Server, Notes<HeaderMap>) {
    let (turns, asked) = (turns.into(), Notes::default());
    let notes = asked.clone();
    let answer = move |request: Request<()>| {
        let turn = &turns[notes.add(request.headers().clone()).min(turns.len()) - 1];
        std::future::ready(Ok::<_, Infallible>(turn.answer(request.headers())))
    };
    (BoxClient::new(service_fn(answer)), asked)
}
