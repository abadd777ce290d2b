//! Capturing `tracing` output.

use std::{cell::RefCell, io, sync::Once};

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

thread_local! {
    static CAPTURED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

/// Everything that tower-keel logs on this thread from now on.
pub struct Log(());

impl Log {
    pub fn capture() -> Self {
        // One global subscriber: with one for each test, tracing's cache of
        // interest races between test threads.
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let format = tracing_subscriber::fmt::layer()
                .with_ansi(false)
                .without_time()
                .with_writer(|| Sink);
            let ours = Targets::new()
                .with_target("tower_keel", Level::TRACE)
                .with_target("caller", Level::TRACE);
            tracing_subscriber::registry().with(format).with(ours).init();
        });
        CAPTURED.set(Some(Vec::new()));
        Self(())
    }

    pub fn lines(&self) -> Vec<String> {
        let bytes = CAPTURED.with_borrow(|captured| captured.clone().unwrap());
        String::from_utf8(bytes).unwrap().lines().map(|line| line.trim().to_owned()).collect()
    }
}

struct Sink;

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        CAPTURED
            .with_borrow_mut(|captured| captured.as_mut().map(|captured| captured.extend(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
