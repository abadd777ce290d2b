/// How delays are spread, so that callers who failed together don't return together.
///
/// Below, *d* is the backoff's delay before jitter. Every kind stays between the
/// floor and the cap, and stays spread at both.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Jitter {
    /// Exactly *d*. A server's hint is then followed exactly too.
    None,
    /// Anywhere from zero to *d*.
    Full,
    /// From half of *d* to *d*.
    Equal,
    /// From the first delay to three times the previous one. This sets its own
    /// pace of growth, so the backoff's factor plays no part.
    Decorrelated,
    /// Within this share of *d* on either side: `0.2` is ±20%. Above 0, at most 1.
    Proportional(f64),
}
