//! The timeline and the summary.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use tokio::time::Instant;
use tower_keel::{
    CircuitState, StopReason, Transition,
    retry::{PlannedRetry, Report},
};

use crate::server::{PHASES, phase_at};

#[derive(Clone)]
pub struct Timeline {
    start: Instant,
    told: Arc<Mutex<HashSet<(usize, String)>>>,
}

impl Timeline {
    pub fn new(start: Instant) -> Self {
        println!(
            "Two clients each make 50 calls a second to a flaky server: a bare one, and one with"
        );
        println!(
            "tower-keel's default layers. Below is what the layers do, each kind of event shown"
        );
        println!("once a phase. This takes 20 seconds.");
        Self { start, told: Arc::default() }
    }

    pub fn phase(&self, index: usize) {
        let phase = &PHASES[index];
        println!(
            "\n{:5.1}s  {}: {}",
            self.start.elapsed().as_secs_f32(),
            phase.name.to_uppercase(),
            phase.story
        );
    }

    pub fn retry(&self, retry: &PlannedRetry) {
        let why = if retry.verdict().hint().is_some() { ", as the server asked" } else { "" };
        let text = format!(
            "retry    {}: trying again in {:.2} s{why}",
            retry.cause(),
            retry.delay().as_secs_f32()
        );
        self.tell_once(retry.cause().to_string(), &text);
    }

    pub fn finish(&self, report: &Report) {
        let summary = report.summary();
        let text = match summary.reason() {
            StopReason::Succeeded if summary.attempts() > 1 => {
                format!("retry    a call succeeded on attempt {}", summary.attempts())
            }
            StopReason::BudgetSpent => {
                "budget   spent: calls now fail without retries, to spare the server".into()
            }
            StopReason::CircuitOpen => {
                "breaker  a call gave up, since the circuit stayed open".into()
            }
            _ => return,
        };
        self.tell_once(summary.reason().to_string(), &text);
    }

    pub fn transition(&self, change: &Transition) {
        self.tell(&match (change.to(), change.open_for()) {
            (_, Some(time)) => format!(
                "breaker  open: the server is down, so leave it alone for {:.1} s",
                time.as_secs_f32()
            ),
            (CircuitState::HalfOpen, _) => {
                "breaker  half-open: letting a few calls through as probes".into()
            }
            (state, _) => format!("breaker  {state}: the probes succeeded, so calls flow again"),
        });
    }

    fn tell_once(&self, kind: String, text: &str) {
        if self.told.lock().unwrap().insert((phase_at(self.start.elapsed()), kind)) {
            self.tell(text);
        }
    }

    fn tell(&self, text: &str) {
        println!("{:5.1}s      {text}", self.start.elapsed().as_secs_f32());
    }
}

/// One client's figures, by the phase in which a call began or a request arrived.
#[derive(Default)]
pub struct Figures {
    pub calls: [u32; PHASES.len()],
    pub successes: [u32; PHASES.len()],
    pub requests: [u32; PHASES.len()],
}

pub fn summarise(bare: &Figures, keel: &Figures) {
    println!("\n{:20}{:>22}{:>26}", "", "calls that succeeded", "requests to the server");
    println!(
        "{:14}{:>6}{:>10}{:>12}{:>14}{:>12}",
        "phase", "calls", "bare", "tower-keel", "bare", "tower-keel"
    );
    for (index, phase) in PHASES.iter().enumerate() {
        let share = |client: &Figures| 100 * client.successes[index] / client.calls[index].max(1);
        println!(
            "{:14}{:>6}{:>9}%{:>11}%{:>14}{:>12}",
            phase.name,
            bare.calls[index],
            share(bare),
            share(keel),
            bare.requests[index],
            keel.requests[index],
        );
    }
    println!(
        "\nRetries hide the blips and wait out the rate limit. Nothing can hide an outage, so there"
    );
    println!(
        "the budget and the breaker take the load off the server instead. A call that finds the"
    );
    println!(
        "circuit open waits for the next probe, and so succeeds if the server is back by then."
    );
}
