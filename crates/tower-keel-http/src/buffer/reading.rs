//! A response whose body is being read ahead.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use http::{HeaderMap, Response, header::CONTENT_ENCODING, response::Parts};
use http_body::Body;
use tokio::time::{Sleep, sleep};
use tower_keel_core::BoxError;

use super::{
    BodyCut, BufferedBody, BufferedBytes,
    event::is_event_stream,
    layer::OutputWait,
    scanner::{Finding, Scanner},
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
    goal: Goal,
    timer: Option<Pin<Box<Sleep>>>,
}

enum Goal {
    /// A cut fails the attempt.
    Whole,
    /// The body of an error status, which says more than a fault in its body could.
    ErrorBody,
    FirstOutput {
        scanner: Box<Scanner>,
        hold: OutputWait,
        finding: Option<Finding>,
    },
}

impl<B: Body<Error: Into<BoxError>>> Reading<B> {
    /// Begins to read `response`, or else gives it back.
    pub(super) fn start(
        response: Response<B>,
        layer: &BufferResponseLayer,
    ) -> ControlFlow<Response<BufferedBody<B>>, Box<Self>> {
        let (head, body) = response.into_parts();
        let (is_stream, is_error) = (is_event_stream(&head.headers), head.status.as_u16() >= 400);
        let silence = layer.events.max_silence.filter(|_| is_stream).map(Silence::new);
        let body = BufferedBody::new(body, silence);
        let (goal, wait): (_, Option<Duration>) = match layer.events.hold {
            Some(hold)
                if is_stream && head.status.is_success() && !is_compressed(&head.headers) =>
            {
                let scanner = Box::new(Scanner::new(layer.events.judge.clone()));
                (Goal::FirstOutput { scanner, hold, finding: None }, Some(hold.time()))
            }
            // Gemini gives the JSON of an error status a stream's type.
            hold if is_stream && !(is_error && hold.is_some()) || !layer.reads(head.status) => {
                return Break(Response::from_parts(head, body));
            }
            _ if is_error => (Goal::ErrorBody, Some(layer.error_wait)),
            _ => (Goal::Whole, None),
        };
        let timer = wait.map(|wait| Box::pin(sleep(wait)));
        Continue(Box::new(Self {
            head,
            body,
            read: BytesMut::new(),
            limit: layer.limit,
            goal,
            timer,
        }))
    }

    /// Ready once no more is to be read.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let Self { body, read, limit, goal, .. } = self;
        let is_enough = |read: &[u8]| {
            if let Goal::FirstOutput { scanner, finding, .. } = goal {
                *finding = scanner.scan(read);
                return finding.is_some() || read.len() > *limit;
            }
            read.len() > *limit
        };
        let is_late = body.poll_read_ahead(cx, read, is_enough).is_pending();
        if is_late {
            let Some(timer) = &mut self.timer else { return Poll::Pending };
            ready!(timer.as_mut().poll(cx));
        }

        let error = match goal {
            Goal::ErrorBody | Goal::FirstOutput { finding: Some(Finding::Output), .. } => {
                return Poll::Ready(Ok(()));
            }
            Goal::FirstOutput { finding: Some(Finding::Error(error)), .. } => Some(*error),
            Goal::FirstOutput { scanner, .. } => scanner.finish(read),
            Goal::Whole => None,
        };
        Poll::Ready(match (error, goal) {
            (Some(error), _) => {
                self.head.extensions.insert(error);
                Ok(())
            }
            (_, Goal::FirstOutput { hold: OutputWait::ThenFail(limit), .. }) if is_late => {
                Err(timed_out("the event stream had no output", *limit).into())
            }
            _ => body.take_error().map_or(Ok(()), |error| Err(BodyCut(error).into())),
        })
    }

    pub(super) fn into_response(self) -> Response<BufferedBody<B>> {
        let Self { mut head, mut body, read, .. } = self;
        let read = read.freeze();
        head.extensions.insert(BufferedBytes(read.clone()));
        body.put_back(read);
        Response::from_parts(head, body)
    }
}

fn is_compressed(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity")
}
