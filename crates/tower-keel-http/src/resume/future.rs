use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::stream::try_unfold;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body::Body;
use http_body_util::StreamBody;
use pin_project_lite::pin_project;
use tower_keel_core::{
    BoxError,
    protocol::{Classify, Replay},
};
use tower_keel_retry::Resumption;
use tower_service::Service;

use super::{
    ResumedBody,
    answer::Answer,
    download::{Asker, Download},
    progress::Progress,
    resumable::Resumable,
};
use crate::{body::Erased, buffer::is_event_stream, message::HttpRequest};

pin_project! {
    /// The future of [`Resume`](super::Resume).
    pub struct ResponseFuture<S, P, Req, Saved, F> {
        #[pin]
        first: F,
        // The request and its path are saved if it is a GET.
        rest: Option<(Asker<S, P, Option<(Saved, String)>>, Resumption)>,
        request: PhantomData<fn(Req)>,
    }
}

impl<S, P, Req, Saved, F> ResponseFuture<S, P, Req, Saved, F> {
    pub(super) fn new(
        first: F,
        asker: Asker<S, P, Option<(Saved, String)>>,
        resumption: Resumption,
    ) -> Self {
        Self { first, rest: Some((asker, resumption)), request: PhantomData }
    }
}

impl<S, P, Req, Saved, F, Res, Err> Future for ResponseFuture<S, P, Req, Saved, F>
where
    S: Service<Req, Response = Res, Error = Err, Future = F> + Send + 'static,
    F: Future<Output = Result<Res, Err>> + Send,
    P: Replay<Req, Res, Saved = Saved> + Classify<Res, BoxError> + Send + 'static,
    Req: HttpRequest + Send + 'static,
    Saved: Send + 'static,
    Res: Resumable,
    Err: Into<BoxError>,
{
    type Output = Result<Res::Resumed, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (_, resumption) = this.rest.as_mut().expect("polled after completion");
        let outcome = ready!(resumption.enter(|| this.first.poll(cx))).map_err(Into::into);
        let (Asker { service, protocol, saved, max_silence }, mut resumption) =
            this.rest.take().expect("it was there");
        resumption.pass_up(&protocol.classify(&outcome));

        let response = outcome?;
        let (path, (head, body)) = (response.path(), response.open().into_parts());
        let (size, body) = (body.size_hint().exact(), Erased::new(body));
        let body = match (saved, head.status) {
            (Some((saved, asked_path)), StatusCode::OK | StatusCode::PARTIAL_CONTENT)
                if !is_event_stream(head.headers.get(CONTENT_TYPE)) =>
            {
                let progress = Progress::new(Answer::of(&head, path.as_deref()), &asked_path);
                let (size, body) = (progress.left(), Some(Box::pin(body)));
                let asker = Asker { service, protocol, saved, max_silence };
                let download =
                    Download { asker, resumption, progress, body, quiet: None, requests: 1 };
                let frames = try_unfold(download, |mut download| async move {
                    Ok::<_, BoxError>(
                        download.next_frame::<Req, Res>().await?.map(|frame| (frame, download)),
                    )
                });
                ResumedBody::new(StreamBody::new(frames), size)
            }
            _ => ResumedBody::new(body, size),
        };
        Poll::Ready(Ok(Res::resumed(Response::from_parts(head, body))))
    }
}

impl<S, P, Req, Saved, F> fmt::Debug for ResponseFuture<S, P, Req, Saved, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
