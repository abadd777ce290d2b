use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use sync_wrapper::SyncWrapper;
use tower_keel_core::BoxError;

type Frames = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

/// A response body that may come from several answers.
pub struct ResumedBody {
    /// reqwest needs a body to be `Sync`. `None` after the end.
    frames: SyncWrapper<Option<Frames>>,
    left: Option<u64>,
}

impl ResumedBody {
    pub(super) fn new(
        frames: impl Body<Data = Bytes, Error = BoxError> + Send + 'static,
        size: Option<u64>,
    ) -> Self {
        Self { frames: SyncWrapper::new(Some(Box::pin(frames))), left: size }
    }
}

impl Body for ResumedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { frames, left } = self.get_mut();
        let frames = frames.get_mut();
        let Some(body) = frames else { return Poll::Ready(None) };
        let frame = ready!(body.as_mut().poll_frame(cx));
        match &frame {
            Some(Ok(frame)) => {
                let size = frame.data_ref().map_or(0, Bytes::len) as u64;
                *left = left.map(|left| left.saturating_sub(size));
            }
            Some(Err(_)) | None => *frames = None,
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Default for ResumedBody {
    fn default() -> Self {
        Self { frames: SyncWrapper::new(None), left: Some(0) }
    }
}

impl fmt::Debug for ResumedBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResumedBody").field("left", &self.left).finish_non_exhaustive()
    }
}
