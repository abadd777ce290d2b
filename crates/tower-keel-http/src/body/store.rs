//! The recorded bytes of one body.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use tower_keel_core::internal::telemetry::BodyLimit;

use super::allowance::Charge;

const BLOCK: usize = 64 << 10;

/// The first `length` bytes of a store. Clones share it, and it is freed with the last.
#[derive(Clone, Default)]
pub(super) struct Stored {
    store: Arc<Mutex<Store>>,
    length: usize,
}

/// It only ever grows, so those who share it never see their bytes change.
#[derive(Default)]
struct Store {
    length: usize,
    blocks: Vec<Bytes>,
    /// Frames are copied together, since each could pin a far larger buffer.
    tail: Vec<u8>,
    /// The capacity of the blocks and the tail.
    charge: Charge,
}

impl Stored {
    /// Keeps a body that came in one piece. It is in memory already, so this costs nothing.
    pub(super) fn whole(data: Bytes) -> Self {
        let length = data.len();
        let store = Store { length, blocks: vec![data], ..Store::default() };
        Self { store: Arc::new(Mutex::new(store)), length }
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }

    /// The same, cut after `length` bytes.
    pub(super) fn first(&self, length: usize) -> Self {
        Self { store: Arc::clone(&self.store), length: length.min(self.length) }
    }

    /// Whether these are the bytes of `earlier`, and then `more` others.
    pub(super) fn continues(&self, earlier: Option<&Self>, more: usize) -> bool {
        self.length == earlier.map_or(0, Self::len) + more
            && earlier.is_none_or(|earlier| Arc::ptr_eq(&self.store, &earlier.store))
    }

    /// Copies `data` to the end, after which at most `to_come` bytes will be added.
    pub(super) fn append(&mut self, data: &[u8], to_come: usize) -> Result<(), BodyLimit> {
        let mut store = self.lock();
        if store.length == self.length {
            store.append(data, to_come)?;
            drop(store);
        } else {
            // Another layer has recorded other bytes from here on, so the two part ways.
            drop(store);
            let mut own = Store::default();
            for chunk in self.chunks().iter().map(|chunk| &chunk[..]).chain([data]) {
                let rest = self.length + data.len() - own.length - chunk.len();
                own.append(chunk, rest.saturating_add(to_come))?;
            }
            self.store = Arc::new(Mutex::new(own));
        }
        self.length += data.len();
        Ok(())
    }

    /// The bytes, without a copy. They count against the total only while `self` lives.
    pub(super) fn chunks(&self) -> VecDeque<Bytes> {
        let mut store = self.lock();
        store.seal_tail();
        let mut left = self.length;
        let cut = |block: &Bytes| {
            let chunk = block.slice(..block.len().min(left));
            left -= chunk.len();
            (!chunk.is_empty()).then_some(chunk)
        };
        store.blocks.iter().map_while(cut).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    fn append(&mut self, mut data: &[u8], to_come: usize) -> Result<(), BodyLimit> {
        while !data.is_empty() {
            if self.tail.len() >= BLOCK {
                self.seal_tail();
            }
            if self.tail.len() == self.tail.capacity() {
                self.grow_tail(data.len(), to_come)?;
            }
            let (fits, rest) =
                data.split_at(data.len().min(self.tail.capacity() - self.tail.len()));
            self.tail.extend_from_slice(fits);
            self.length += fits.len();
            data = rest;
        }
        Ok(())
    }

    /// A short body gets a short block, and none gets room that it cannot fill.
    fn grow_tail(&mut self, needed: usize, to_come: usize) -> Result<(), BodyLimit> {
        let capacity = (self.length + needed).min(BLOCK).next_power_of_two();
        let more = (capacity - self.tail.len()).min(needed.saturating_add(to_come));
        self.charge.add(more)?;
        self.tail.reserve_exact(more);
        Ok(())
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.blocks.push(mem::take(&mut self.tail).into());
        }
    }
}
