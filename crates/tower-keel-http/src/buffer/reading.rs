//! A response whose body is being read ahead.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use http::{Response, StatusCode, response::Parts};
use http_body::Body;
use tokio::time::{Sleep, sleep};
use tower_keel_core::{BoxError, internal::protocol::AsksForStream};

use super::{
    BodyCut, BufferedBody, BufferedBytes,
    layer::OutputWait,
    plan::{Plan, Rest},
    scanner::{Finding, HiddenFailure, Scanner},
};
use crate::{
    BufferResponseLayer,
    silence::{Silence, timed_out},
};

pub(super) struct Reading<B> {
    head: Parts,
    body: BufferedBody<B>,
    read: BytesMut,
    limit: usize,
    is_stream: bool,
    unread: Option<Arc<dyn AsksForStream>>,
    /// There until the first output, or whatever comes in its place.
    search: Option<(Scanner, OutputWait)>,
    rest: Rest,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<B: Body<Error: Into<BoxError>>> Reading<B> {
    /// Begins to read `response`, or else gives it back.
    pub(super) fn start(
        response: Response<B>,
        Plan { is_stream, unread, search, rest }: Plan,
        layer: &BufferResponseLayer,
    ) -> ControlFlow<Response<BufferedBody<B>>, Box<Self>> {
        let (head, body) = response.into_parts();

        let silence = layer.events.max_silence.filter(|_| is_stream).map(Silence::new);
        let body = BufferedBody::new(body, silence);
        let wait = match (&search, rest) {
            (Some((_, hold)), _) => Some(hold.time()),
            (None, Rest::Unread) => return Break(Response::from_parts(head, body)),
            (None, Rest::ErrorBody) => Some(layer.error_wait),
            (None, Rest::Whole) => None,
        };
        let search =
            search.map(|(form, hold)| (Scanner::new(form, layer.events.judge.clone()), hold));
        let (read, timer) = (BytesMut::new(), wait.map(|wait| Box::pin(sleep(wait))));
        Continue(Box::new(Self {
            head,
            body,
            read,
            limit: layer.limit,
            is_stream,
            unread,
            search,
            rest,
            timer,
        }))
    }

    /// Ready once no more is to be read.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        ready!(self.poll_search(cx))?;
        if self.rest == Rest::Unread {
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_until(cx, |_, _| false));
        let cut = (self.rest == Rest::Whole).then(|| self.body.take_error());
        Poll::Ready(cut.flatten().map_or(Ok(()), |error| Err(BodyCut(error).into())))
    }

    fn poll_search(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if self.search.is_none() {
            return Poll::Ready(Ok(()));
        }
        let mut finding = None;
        let is_in_time = ready!(self.poll_until(cx, |scanner, read| {
            finding = scanner.and_then(|scanner| scanner.scan(read));
            finding.is_some()
        }));
        let (mut scanner, hold) = self.search.take().expect("it was there");
        self.timer = None;

        if scanner.has_events() {
            self.rest = Rest::Unread;
        }

        let has_output = matches!(finding, Some(Finding::Output));
        let finding = finding.or_else(|| scanner.finish(&self.read));
        let is_stream = || match &self.unread {
            Some(request) => request.asks_for_stream(),
            None => self.is_stream || scanner.has_events(),
        };
        let failure = match finding {
            Some(Finding::Failure(failure @ HiddenFailure::Body(..))) => failure,
            _ if has_output || !is_stream() => return Poll::Ready(Ok(())),
            Some(Finding::Failure(failure)) => failure,
            None if self.body.has_ended() && self.head.status == StatusCode::OK => {
                HiddenFailure::Empty
            }
            _ => {
                return Poll::Ready(match hold {
                    OutputWait::ThenFail(limit) if !is_in_time => {
                        Err(timed_out("the event stream had no output", limit).into())
                    }
                    _ => self.body.take_error().map_or(Ok(()), |error| Err(BodyCut(error).into())),
                });
            }
        };
        self.head.extensions.insert(failure);
        Poll::Ready(Ok(()))
    }

    /// Reads until the body ends, passes the limit or `is_enough`. `false` if the timer comes first.
    fn poll_until(
        &mut self,
        cx: &mut Context<'_>,
        mut is_enough: impl FnMut(Option<&mut Scanner>, &[u8]) -> bool,
    ) -> Poll<bool> {
        let Self { body, read, limit, search, timer, .. } = self;
        let is_enough = |read: &[u8]| {
            is_enough(search.as_mut().map(|(scanner, _)| scanner), read) || read.len() > *limit
        };
        if body.poll_read_ahead(cx, read, is_enough).is_ready() {
            return Poll::Ready(true);
        }
        timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(cx).map(|()| false))
    }

    pub(super) fn into_response(self) -> Response<BufferedBody<B>> {
        let Self { mut head, mut body, read, .. } = self;
        let read = read.freeze();
        head.extensions.insert(BufferedBytes(read.clone()));
        body.put_back(read);
        Response::from_parts(head, body)
    }
}
