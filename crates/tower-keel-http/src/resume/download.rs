//! Reading one body from as many answers as it takes.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::Context,
    time::Duration,
};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::timeout;
use tower_keel_core::{
    BoxError, Cause, StopReason, Verdict,
    internal::{
        scope::{Caller, Times},
        time::{Instant, after},
    },
    protocol::{Classify, NextAttempt, Replay},
};
use tower_keel_retry::Resumption;
use tower_service::Service;

use super::{
    ResumeError,
    answer::Answer,
    error::Obstacle,
    progress::{Progress, Unusable},
    resumable::Resumable,
};
use crate::{body::Erased, message::HttpRequest, silence::timed_out};

/// What it takes to ask again.
pub(super) struct Asker<S, P, Saved> {
    pub(super) service: S,
    pub(super) protocol: P,
    pub(super) saved: Saved,
    pub(super) max_silence: Duration,
}

pub(super) struct Download<S, P, Saved, B> {
    pub(super) asker: Asker<S, P, Saved>,
    pub(super) resumption: Resumption,
    pub(super) progress: Progress,
    pub(super) body: Option<Pin<Box<Erased<B>>>>,
    /// One that has been left for its silence. It is kept through the next request, which shows whether there can be another.
    pub(super) quiet: Option<Pin<Box<Erased<B>>>>,
    pub(super) requests: u32,
}

enum Setback {
    /// Another request may get past it.
    Passing(Verdict, Option<BoxError>),
    Lasting(Obstacle),
}

impl<S, P, Saved, B: Body<Error: Into<BoxError>>> Download<S, P, Saved, B> {
    pub(super) async fn next_frame<Req: HttpRequest, Res>(
        &mut self,
    ) -> Result<Option<Frame<Bytes>>, ResumeError>
    where
        S: Service<Req, Response = Res, Error: Into<BoxError>>,
        Res: Resumable<Body = B>,
        P: Replay<Req, Res, Saved = Saved> + Classify<Res, BoxError>,
    {
        // A server that sends less than was asked is asked for more at once, if it brought anything.
        let mut has_new_bytes = self.resumption.has_progressed();
        loop {
            let mut cut = match self.read().await {
                Ok(Some(frame)) => return Ok(Some(frame)),
                Ok(None) if self.progress.is_done_at_its_end() => return Ok(None),
                _ if self.progress.left() == Some(0) => return Ok(None),
                Ok(None) if self.progress.part_is_whole() && has_new_bytes => None,
                ended => Some((Verdict::transient().with_cause("response body cut"), ended.err())),
            };
            if !has_new_bytes {
                self.resumption.stall();
            }
            (self.body, has_new_bytes) = (None, false);
            while self.body.is_none() {
                let (verdict, source) = cut.unzip();
                let end = |obstacle| ResumeError { obstacle, source: source.flatten() };
                if let Some(obstacle) = self.progress.obstacle() {
                    return Err(end(obstacle));
                }
                if let Some(verdict) = verdict {
                    let waited = match self.resumption.plan(verdict) {
                        Ok(delay) => self.resumption.back_off(delay).await,
                        refused => refused.map(drop),
                    };
                    if let Err(reason) = waited {
                        return Err(end(Obstacle::GaveUp(reason, verdict.cause())));
                    }
                }
                let (asked, quiet) = (self.ask().await, self.quiet.take());
                cut = match asked {
                    Ok(()) => None,
                    Err(setback)
                        if quiet.is_some() && self.leaves_only_the_quiet_body(&setback) =>
                    {
                        self.body = quiet;
                        self.progress.wait_for_good();
                        None
                    }
                    Err(Setback::Passing(verdict, source)) => Some((verdict, source)),
                    Err(Setback::Lasting(obstacle)) => return Err(end(obstacle)),
                };
            }
        }
    }

    fn leaves_only_the_quiet_body(&self, setback: &Setback) -> bool {
        match setback {
            Setback::Passing(verdict, _) => verdict.ends_call().is_some(),
            // A file that is replaced may end its readers early, which only a known length shows.
            Setback::Lasting(_) => self.progress.left().is_some(),
        }
    }

    /// The next frame of the present answer that is new to the caller.
    async fn read(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        let limit = self.asker.max_silence;
        while let Some(body) = &mut self.body {
            // An answer that ignored the range may go on long after the part that is wanted.
            if self.requests > 1 && self.progress.left() == Some(0) {
                break;
            }
            let frame = match timeout(limit, body.frame()).await {
                Ok(frame) => frame,
                Err(_)
                    if self.resumption.allows_retries() && self.progress.gives_up_on_silence() =>
                {
                    self.resumption.stall();
                    self.quiet = self.body.take();
                    return Err(timed_out("the response body was silent", limit).into());
                }
                // Nothing could take its place, and it may yet finish.
                Err(_) => body.frame().await,
            };
            match frame.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let new = self.progress.take(data).ok_or("the same range had other bytes")?;
                    if !new.is_empty() {
                        self.resumption.progress();
                        return Ok(Some(Frame::data(new)));
                    }
                }
                // The trailers of a part say nothing of the whole.
                Some(Err(trailers)) if self.requests == 1 && self.progress.is_done_at_its_end() => {
                    return Ok(Some(trailers));
                }
                Some(Err(_)) | None => break,
            }
        }
        Ok(None)
    }

    /// Asks for the rest, and makes the answer the present one.
    async fn ask<Req: HttpRequest, Res>(&mut self) -> Result<(), Setback>
    where
        S: Service<Req, Response = Res, Error: Into<BoxError>>,
        Res: Resumable<Body = B>,
        P: Replay<Req, Res, Saved = Saved> + Classify<Res, BoxError>,
    {
        let Asker { service, protocol, saved, max_silence } = &mut self.asker;
        self.requests = self.requests.saturating_add(1);
        let Some(mut request) = protocol.replay(saved, NextAttempt::new(self.requests, false))
        else {
            return Err(Setback::Lasting(Obstacle::GaveUp(
                StopReason::NotReplayable,
                "response body cut".into(),
            )));
        };
        self.progress.ask(request.headers_mut());
        let resumption = &mut self.resumption;
        // A retry beneath must not sleep past the limit. It returns the failure, whose hint is kept to here.
        let times =
            Times { deadline: Some(after(Instant::now(), *max_silence)), ..Times::default() };
        let answer = async move {
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(Into::into)?;
            resumption.advance();
            let mut future = pin!(Caller::Layer.call(|| service.call(request)));
            let poll = |cx: &mut Context<'_>| {
                let _times = times.impose();
                resumption.enter(|| future.as_mut().poll(cx))
            };
            poll_fn(poll).await.map_err(Into::into)
        };
        let silent = |_| Err(timed_out("the server was silent", *max_silence).into());
        let outcome = timeout(*max_silence, answer).await.unwrap_or_else(silent);

        let verdict = protocol.classify(&outcome);
        // A caller who has half a file would rather wait for the circuit than start again.
        let verdict = match verdict.refusal() {
            Some(_) => {
                Verdict::unsent().with_hint(verdict.refused_for()).with_cause(verdict.cause())
            }
            None => verdict,
        };
        let response = outcome.map_err(|error| Setback::Passing(verdict, Some(error)))?;
        let (path, (head, body)) = (response.path(), response.open().into_parts());
        match self.accept(Answer::of(&head, path.as_deref()), verdict) {
            // A mirror may lack the file or have another version, while another member can still send it.
            Err(_) if verdict.ends_call().is_some() && self.resumption.leave_mirror() => {
                let verdict = Verdict::transient().with_cause("a member has another file");
                return Err(Setback::Passing(verdict, None));
            }
            accepted => accepted?,
        }
        self.body = Some(Box::pin(Erased::new(body)));
        Ok(())
    }

    fn accept(&mut self, answer: Answer<'_>, verdict: Verdict) -> Result<(), Setback> {
        let status = answer.status;
        match status {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => {
                self.progress.accept(answer).map_err(|unusable| match unusable {
                    Unusable::Ever(obstacle) => Setback::Lasting(obstacle),
                    Unusable::Now => {
                        Setback::Passing(Verdict::transient().with_cause("wrong range"), None)
                    }
                })
            }
            StatusCode::PRECONDITION_FAILED | StatusCode::RANGE_NOT_SATISFIABLE => {
                Err(Setback::Lasting(Obstacle::Changed))
            }
            _ if status.as_u16() < 400 => {
                let cause = Cause::new("status").with_code(status.as_u16());
                Err(Setback::Lasting(Obstacle::GaveUp(StopReason::NotRetryable, cause)))
            }
            _ => Err(Setback::Passing(verdict, None)),
        }
    }
}
