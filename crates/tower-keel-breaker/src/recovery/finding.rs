//! What both kinds of recovery speak of.

/// Counts the probes of one recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed(2))]
pub(crate) struct ProbeId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    Undecided,
    Well,
    /// Most calls fail, but not so many that the circuit should be open.
    Unwell,
    Down,
}
