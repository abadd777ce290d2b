//! Long runs of the proxy, while the processes around it are killed and restarted.

mod connections;
mod mixed;
mod upstream;

use std::{collections::HashSet, fs, path::Path};

use tokio::process::Child;

use crate::process::memory;

/// The proxy's resident KiB and its open descriptors.
fn footprint(proxy: &Child) -> (u64, u64) {
    let id = proxy.id().unwrap();
    (memory(id, "VmRSS"), fs::read_dir(format!("/proc/{id}/fd")).unwrap().count() as u64)
}

/// No body was altered, no POST was processed twice, and those that were `posted` were processed.
fn check_ledger(ledger: &Path, posted: &[u64]) {
    let ledger = fs::read_to_string(ledger).unwrap();
    let (mut processed, mut repeats) = (HashSet::new(), 0);
    for line in ledger.lines() {
        assert!(!line.starts_with("ALTERED"), "{line}");
        if !processed.insert(line) {
            assert!(line.starts_with("PUT"), "{line} was processed twice");
            repeats += 1;
        }
    }
    assert!(posted.iter().all(|id| processed.contains(&*format!("POST {id}"))));
    let unanswered =
        processed.iter().filter(|line| line.starts_with("POST")).count() - posted.len();
    println!("{repeats} PUTs were repeated, and {unanswered} POSTs lost their answer");
    assert!(repeats > 0 && unanswered > 0, "no kill caught a request in flight");
}

fn assert_memory_is_flat(footprints: &[(u64, u64)]) {
    println!("KiB and descriptors: {footprints:?}");
    // The allocator keeps what the worst moment took, so the first half is the warm-up.
    let (early, late) = footprints.split_at(footprints.len().div_ceil(2));
    let most = |part: &[(u64, u64)]| part.iter().map(|(memory, _)| *memory).max().unwrap();
    assert!(most(late) * 100 <= most(early) * 115);
}
