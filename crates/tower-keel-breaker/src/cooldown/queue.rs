//! The callers who wait for a turn, in order. Each step takes constant time, amortised.

use std::{
    collections::{HashMap, VecDeque},
    task::Waker,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ticket(u64);

#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) waker: Waker,
    pub(super) cost: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    Front,
    Back,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// May hold the tickets of callers who have left, but not as its first.
    order: VecDeque<Ticket>,
    waiters: HashMap<Ticket, Waiter>,
    issued: u64,
    total_cost: u128,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn total_cost(&self) -> u128 {
        self.total_cost
    }

    pub(super) fn first(&self) -> Option<(Ticket, &Waiter)> {
        let &ticket = self.order.front()?;
        Some((ticket, self.waiters.get(&ticket)?))
    }

    /// Gives the caller with this `ticket` its present `waker`, and tells whether it still waits.
    pub(super) fn renew(&mut self, ticket: Ticket, waker: &Waker) -> bool {
        self.waiters.get_mut(&ticket).map(|waiter| waiter.waker.clone_from(waker)).is_some()
    }

    pub(super) fn wakers(&self) -> impl Iterator<Item = Waker> {
        self.order.iter().filter_map(|ticket| Some(self.waiters.get(ticket)?.waker.clone()))
    }

    pub(super) fn join(&mut self, end: End, waiter: Waiter) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        match end {
            End::Front => self.order.push_front(ticket),
            End::Back => self.order.push_back(ticket),
        }
        self.total_cost += u128::from(waiter.cost);
        self.waiters.insert(ticket, waiter);
        ticket
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        self.total_cost -= u128::from(waiter.cost);
        if self.order.len() > 2 * self.waiters.len() {
            self.order.retain(|ticket| self.waiters.contains_key(ticket));
            self.order.shrink_to(2 * self.waiters.len());
            self.waiters.shrink_to(2 * self.waiters.len());
        }
        while self.order.front().is_some_and(|first| !self.waiters.contains_key(first)) {
            self.order.pop_front();
        }
        Some(waiter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_who_leave_from_behind_the_first_leave_no_memory() {
        let mut queue = Queue::default();
        let join = |_| queue.join(End::Back, Waiter { waker: Waker::noop().clone(), cost: 1 });
        let tickets: Vec<_> = (0..1000).map(join).collect();
        tickets[1..].iter().for_each(|&ticket| _ = queue.remove(ticket));
        assert_eq!(queue.first().map(|(first, _)| first), Some(tickets[0]));
        assert!(queue.order.capacity() + queue.waiters.capacity() < 20);
    }
}
