//! The background task, which is the only one to wait for the store.

use std::{
    collections::HashSet,
    mem,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use tokio::time::{sleep_until, timeout, timeout_at};

use super::{
    Connection, Fault, Link, Participant, Store, Totals, Update,
    membership::{Agenda, Participants, Phase},
};
use crate::internal::{random::Random, sync::lock, telemetry::StoreEvent, time::Instant};

const ROUND: Duration = Duration::from_secs(1);
/// Finding a cluster's nodes or a sentinel's primary may first run into one that is frozen.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(2);
/// The most updates in one exchange, so that the timeout holds for any number of keys.
const BATCH: usize = 500;

pub(super) struct Task {
    store: Arc<dyn Store>,
    agenda: Arc<Agenda>,
    connection: Option<Box<dyn Connection>>,
    listed: Participants,
    is_lost: bool,
}

type Updates = Vec<(Weak<dyn Participant>, Update)>;

impl Task {
    pub(super) fn new(store: Arc<dyn Store>, agenda: Arc<Agenda>) -> Self {
        lock(&agenda.state).refreshed.get_or_insert_with(Instant::now);
        Self { store, agenda, connection: None, listed: Vec::new(), is_lost: false }
    }

    pub(super) async fn run(mut self) {
        // At random, so that processes which start together do not reach the store together.
        let mut next_round = Instant::now() + Random::new(None).between(Duration::ZERO, ROUND);
        loop {
            // A store that is lost is tried only once in each round.
            while !self.is_lost
                && Instant::now() < next_round
                && timeout_at(next_round, self.agenda.wake.notified()).await.is_ok()
            {
                let urgent = self.take_urgent();
                self.exchange(updates(&urgent)).await;
            }
            sleep_until(next_round).await;
            next_round = Instant::now() + ROUND;
            self.round().await;
        }
    }

    fn take_urgent(&mut self) -> Participants {
        let mut agenda = lock(&self.agenda.state);
        self.listed.extend_from_slice(&agenda.listed);
        let mut urgent = mem::take(&mut agenda.listed);
        // Two updates that replace one entry would count the process twice.
        let mut seen: HashSet<_> = urgent.iter().map(address).collect();
        urgent.extend(agenda.hurried.drain(..).filter(|it| seen.insert(address(it))));
        urgent
    }

    async fn round(&mut self) {
        self.take_urgent();
        let (now, mut updates) = (Instant::now(), Updates::new());
        self.listed.retain(|weak| {
            let stays = with_link(weak, |participant, link| {
                let report = participant.report(now);
                let stays = link.stays_listed(report.is_none_or(|it| it.is_needed), now);
                match report {
                    Some(report) if stays => {
                        updates.push((weak.clone(), link.update(&report, now)))
                    }
                    Some(_) => participant.hear(link.view()),
                    None => {}
                }
                stays
            });
            stays == Some(true)
        });
        let is_a_try = !updates.is_empty();
        if self.exchange(updates).await && is_a_try {
            lock(&self.agenda.state).refreshed = Some(now);
            if mem::take(&mut self.is_lost) {
                StoreEvent::Back.emit();
            }
        }
    }

    /// Tells whether every update was answered.
    async fn exchange(&mut self, updates: Updates) -> bool {
        let (participants, mut updates): (Vec<_>, Vec<_>) = updates.into_iter().unzip();
        let (made, mut first_fault, mut outage) = (Instant::now(), None, None);
        for (participants, updates) in participants.chunks(BATCH).zip(updates.chunks_mut(BATCH)) {
            let answers = match outage {
                Some(fault) => Err(fault),
                None => self.send(updates, made).await,
            };
            outage = answers.as_ref().err().copied();
            let answers = answers.unwrap_or_else(|fault| vec![Err(fault); updates.len()]);
            let now = Instant::now();
            for ((weak, update), answer) in participants.iter().zip(&*updates).zip(answers) {
                first_fault = first_fault.or(answer.err());
                with_link(weak, |participant, link| {
                    link.answered(update, answer, now);
                    participant.hear(link.view());
                });
            }
        }
        if let Some(fault) = first_fault {
            StoreEvent::Failed { fault, is_first: !mem::replace(&mut self.is_lost, true) }.emit();
        }
        first_fault.is_none()
    }

    /// An error is a store that answered none of them. The next try then connects anew, which also finds
    /// a new primary.
    async fn send(
        &mut self,
        updates: &mut [Update],
        made: Instant,
    ) -> Result<Vec<Result<Totals, Fault>>, Fault> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => within(CONNECT_TIMEOUT, self.store.connect()).await??,
        };
        for deadline in updates.iter_mut().filter_map(|update| update.deadline.as_mut()) {
            *deadline = deadline.saturating_add(made.elapsed() + EXCHANGE_TIMEOUT);
        }
        let answers = within(EXCHANGE_TIMEOUT, connection.exchange(updates)).await?;
        match answers[..] {
            [Err(fault), ..] if fault != Fault::Full && answers.iter().all(Result::is_err) => {
                Err(fault)
            }
            _ => {
                self.connection = Some(connection);
                Ok(answers)
            }
        }
    }
}

/// Its runtime has ended, or the fleet has.
impl Drop for Task {
    fn drop(&mut self) {
        let mut agenda = lock(&self.agenda.state);
        agenda.phase = if thread::panicking() { Phase::Broken } else { Phase::Idle };
        self.listed.append(&mut agenda.listed);
        agenda.hurried.clear();
        drop(agenda);
        for weak in &self.listed {
            with_link(weak, |participant, link| {
                link.unlist();
                participant.hear(link.view());
            });
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Fault> {
    timeout(limit, work).await.map_err(|_| Fault::Timeout)
}

fn updates(participants: &Participants) -> Updates {
    let now = Instant::now();
    let update = |it: &dyn Participant, link: &Link| Some(link.update(&it.report(now)?, now));
    participants.iter().filter_map(|weak| Some((weak.clone(), with_link(weak, update)??))).collect()
}

/// `None` if the key has been evicted, or its layer dropped.
fn with_link<T>(
    weak: &Weak<dyn Participant>,
    then: impl FnOnce(&dyn Participant, &Link) -> T,
) -> Option<T> {
    let participant = weak.upgrade()?;
    Some(then(&*participant, participant.link()?))
}

fn address(weak: &Weak<dyn Participant>) -> usize {
    weak.as_ptr().cast::<()>().addr()
}
