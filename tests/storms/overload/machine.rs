//! A server's processors. Work that has been handed in is done, whether or not its caller stays.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use tokio::sync::oneshot;

/// Times are in seconds.
#[derive(Default)]
pub struct Machine {
    /// All calls run at once and share the cores. Otherwise each takes a core, in order.
    pub is_shared: bool,
    now: f64,
    /// How much work a call that had always been running would have got done.
    progress: f64,
    /// By the progress at which each is done.
    running: BTreeMap<(u64, Reverse<u64>), oneshot::Sender<()>>,
    waiting: VecDeque<(f64, oneshot::Sender<()>)>,
    started: u64,
}

impl Machine {
    pub fn hand_in(&mut self, work: f64) -> oneshot::Receiver<()> {
        let (done, receiver) = oneshot::channel();
        self.waiting.push_back((work, done));
        receiver
    }

    pub fn run_until(&mut self, time: f64, cores: usize) {
        while self.now < time {
            while (self.is_shared || self.running.len() < cores)
                && let Some((work, done)) = self.waiting.pop_front()
            {
                self.started += 1;
                // Positive floats sort as their bits do.
                self.running
                    .insert(((self.progress + work).to_bits(), Reverse(self.started)), done);
            }
            let speed = (cores as f64 / self.running.len().max(1) as f64).min(1.0);
            let reach = self.progress + (time - self.now) * speed;
            match self
                .running
                .first_entry()
                .filter(|it| f64::from_bits(it.key().0) < reach && cores > 0)
            {
                Some(next) => {
                    let end = f64::from_bits(next.key().0);
                    (self.now, self.progress) = (self.now + (end - self.progress) / speed, end);
                    _ = next.remove().send(());
                }
                None => (self.now, self.progress) = (time, reach),
            }
        }
    }
}
