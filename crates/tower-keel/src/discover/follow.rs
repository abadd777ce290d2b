//! The task that keeps a failover's members those of a `Discover` stream.

use std::{
    collections::BTreeMap,
    fmt::Display,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared, select},
    stream::poll_fn,
};
use tokio::{
    runtime::Handle,
    sync::oneshot,
    task::{JoinSet, yield_now},
    time::{sleep, timeout},
};
use tower::discover::{Change, Discover};
use tower_keel_core::internal::{shutdown::Shutdown, telemetry::warn_of_discovery};

use crate::{
    BoxError, ConfigError, Member,
    stack::{Backend, Replace},
};

/// Calls wait so long for the first word of the stream.
const FIRST_LOOK: Duration = Duration::from_secs(30);
/// The changes that are ready together take effect together, up to this many.
const CHANGES_AT_ONCE: usize = 4096;
/// A stream that has failed may fail again at once, for ever.
const AFTER_AN_ERROR: Duration = Duration::from_millis(100);

/// A `Discover` stream whose services can be members.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be the source of members for a `{Req}`",
    note = "it must be a `Send` stream of `Result<Change<Key, Service>, Error>`, whose keys are `Display`"
)]
pub trait Source<Req, Raw>:
    Discover<Key: Display + Send, Service: Backend<Req, Raw> + Send, Error: Into<BoxError> + Send>
    + Send
    + 'static
{
}

impl<D, Req, Raw> Source<Req, Raw> for D where
    D: Discover<
            Key: Display + Send,
            Service: Backend<Req, Raw> + Send,
            Error: Into<BoxError> + Send,
        > + Send
        + 'static
{
}

/// The task ends with the last clone of this.
#[derive(Clone)]
pub(crate) struct Following {
    /// Ready once the stream has given members or an error.
    pub(crate) first_look: Shared<BoxFuture<'static, ()>>,
    _task: Arc<JoinSet<()>>,
}

pub(crate) fn follow<Req: 'static, Raw: 'static>(
    source: impl Source<Req, Raw>,
    replace: Arc<Replace<Req, Raw>>,
    shutdown: Shutdown,
) -> Result<Following, ConfigError> {
    let runtime = Handle::try_current()
        .map_err(|_| ConfigError::secret("discover", "called within a tokio runtime"))?;
    let ((looked, first_look), mut task) = (oneshot::channel::<()>(), JoinSet::new());
    task.spawn_on(run(Box::pin(source), replace, Some(looked)), &runtime);
    let first_look =
        async move { _ = timeout(FIRST_LOOK, select(first_look, pin!(shutdown.begun()))).await }
            .boxed()
            .shared();
    Ok(Following { first_look, _task: task.into() })
}

async fn run<Req, Raw>(
    mut source: Pin<Box<impl Source<Req, Raw>>>,
    replace: Arc<Replace<Req, Raw>>,
    mut looked: Option<oneshot::Sender<()>>,
) {
    let mut batches =
        poll_fn(move |cx| source.as_mut().poll_discover(cx)).ready_chunks(CHANGES_AT_ONCE);
    let mut members = BTreeMap::new();
    while let Some(changes) = batches.next().await {
        let mut error = None;
        for change in changes {
            match change {
                Ok(Change::Insert(key, service)) => {
                    _ = members.insert(key.to_string(), service.boxed())
                }
                Ok(Change::Remove(key)) => _ = members.remove(&key.to_string()),
                Err(cause) => error = Some(cause.into().to_string()),
            }
        }
        // The last members stay until others have come, since they are more use than none.
        if !members.is_empty() {
            let all = members.iter().map(|(name, service)| Member::new(name, service.clone()));
            error = replace(all.collect()).err().map(|it| it.to_string()).or(error);
        }
        looked.take_if(|_| !members.is_empty() || error.is_some());
        match error.inspect(|error| warn_of_discovery(error)) {
            Some(_) => sleep(AFTER_AN_ERROR).await,
            None => yield_now().await,
        }
    }
}
