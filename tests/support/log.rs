//! Capturing `tracing` output.

use std::{cell::RefCell, collections::BTreeSet, fmt, io, sync::Once};

use tracing::{
    Event, Id, Level, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Record},
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::Notes;

thread_local! {
    static CAPTURED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
    static SPANS: RefCell<Notes<String>> = RefCell::default();
    static SIGNED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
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
            tracing_subscriber::registry()
                .with(format)
                .with(SignedFields)
                .with(ClosedSpans)
                .with(ours)
                .init();
        });
        CAPTURED.set(Some(Vec::new()));
        SIGNED.take();
        Self(())
    }

    pub fn lines(&self) -> Vec<String> {
        let bytes = CAPTURED.with_borrow(|captured| captured.clone().unwrap());
        String::from_utf8(bytes).unwrap().lines().map(|line| line.trim().to_owned()).collect()
    }

    /// The names of the fields that came as an `i64`, sorted.
    pub fn signed_fields(&self) -> Vec<&'static str> {
        SIGNED.with_borrow(|names| names.iter().copied().collect())
    }
}

/// The fields of each of our spans that is closed on this thread from now on, in the order in which they were set.
pub fn spans() -> Notes<String> {
    Log::capture();
    SPANS.take();
    SPANS.with_borrow(Notes::clone)
}

struct ClosedSpans;

#[derive(Default)]
struct Fields(Vec<String>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.push(format!("{field}={value:?}"));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ClosedSpans {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        context.span(id).unwrap().extensions_mut().insert(Fields::default());
        self.on_record(id, &Record::new(span.values()), context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        values.record(context.span(id).unwrap().extensions_mut().get_mut::<Fields>().unwrap());
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let fields = context.span(&id).unwrap().extensions_mut().remove::<Fields>().unwrap();
        // Most threads capture nothing, and must not hoard.
        if CAPTURED.try_with(|captured| captured.borrow().is_some()) == Ok(true) {
            _ = SPANS.try_with(|spans| spans.borrow().add(fields.0.join(" ")));
        }
    }
}

struct SignedFields;

impl<S: Subscriber> Layer<S> for SignedFields {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        span.record(&mut Self);
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut Self);
    }
}

impl Visit for SignedFields {
    fn record_i64(&mut self, field: &Field, _: i64) {
        SIGNED.with_borrow_mut(|names| names.insert(field.name()));
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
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
