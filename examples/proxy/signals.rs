//! What the proxy does when it is sent a signal.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
use tower_keel::StackHandle;

/// Calls `reload` at each SIGHUP. A bad file changes nothing.
#[cfg(unix)]
pub fn reload_on_sighup(reload: crate::Reload, path: std::path::PathBuf) -> io::Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match tokio::task::block_in_place(|| reload(&path)) {
                Ok(()) => tracing::info!("reloaded {}", path.display()),
                Err(error) => tracing::warn!("reload refused, so the old settings stay: {error}"),
            }
        }
    });
    Ok(())
}

/// Ready at SIGTERM or Ctrl-C, once the layers have been told to wait for nothing more. A second one ends the process.
pub fn shutdown(handle: Option<StackHandle>) -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    #[cfg(windows)]
    let (mut terminate, mut interrupt) =
        (tokio::signal::windows::ctrl_close()?, tokio::signal::windows::ctrl_c()?);
    let mut next = async move || {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    Ok(async move {
        next().await;
        tracing::info!(
            "shutting down: attempts that are out may finish, and calls that wait end now"
        );
        handle.iter().for_each(StackHandle::shutdown);
        tokio::spawn(async move {
            next().await;
            tracing::warn!("stopping at once");
            std::process::exit(1);
        });
    })
}
