//! Recording the steps of a call.

use std::{sync::Arc, time::Duration};

use crate::{
    internal::time::Instant,
    timeline::{Step, StepKind},
};

/// A call that retries without limit must not grow without limit. Past this, the middle is left out.
const MAX_STEPS: usize = 256;

/// In the order in which they began. The totals also cover the steps that were left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Timeline {
    pub(crate) steps: Vec<Step>,
    pub(crate) waited: Duration,
    pub(crate) left_out: u32,
    sent: u32,
}

impl Step {
    /// One that ends now.
    #[doc(hidden)]
    pub fn since(began: Instant, kind: StepKind, member: Option<Arc<str>>) -> Self {
        Self { kind, member, began, duration: began.elapsed() }
    }
}

impl Timeline {
    pub fn of(step: Step) -> Self {
        let mut timeline = Self::default();
        timeline.push(step);
        timeline
    }

    pub fn push(&mut self, step: Step) {
        match step.kind {
            StepKind::Attempt(_) => self.sent = self.sent.saturating_add(1),
            StepKind::Wait(_) => self.waited = self.waited.saturating_add(step.duration),
            StepKind::Rejected(_) => {}
        }
        self.insert(step);
    }

    pub fn append(&mut self, other: Self) {
        self.waited = self.waited.saturating_add(other.waited);
        self.left_out = self.left_out.saturating_add(other.left_out);
        self.sent = self.sent.saturating_add(other.sent);
        other.steps.into_iter().for_each(|step| self.insert(step));
    }

    fn insert(&mut self, step: Step) {
        match self.steps.len() {
            // Many calls may be asleep after their first attempt.
            0 => self.steps.reserve_exact(1),
            MAX_STEPS => {
                self.steps.remove(MAX_STEPS / 2);
                self.left_out = self.left_out.saturating_add(1);
            }
            _ => {}
        }
        self.steps.insert(self.steps.partition_point(|it| it.began <= step.began), step);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// How many attempts were sent.
    pub fn sent(&self) -> u32 {
        self.sent
    }

    pub fn has_only_waits(&self) -> bool {
        self.steps.iter().all(|step| matches!(step.kind, StepKind::Wait(_)))
    }

    /// Gives `member` the steps that have none.
    pub fn fill_in(&mut self, member: &Arc<str>) {
        for step in &mut self.steps {
            step.member.get_or_insert_with(|| Arc::clone(member));
        }
    }
}
