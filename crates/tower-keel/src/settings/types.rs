//! The values that have no type of their own among the builders'.

use std::time::Duration;

/// A duration above zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit(pub(crate) Duration);

/// Written as `0.1` or `"10%"`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share(pub(crate) f64);

/// In bytes.
#[cfg(any(feature = "http", feature = "grpc"))]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size(pub(crate) usize);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Preset {
    Default,
    #[cfg(feature = "http")]
    Llm,
    #[cfg(feature = "http")]
    Server,
}

/// Each begins with `/`.
#[derive(Clone, Debug)]
pub(crate) struct Paths(pub(crate) Vec<String>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum RetryPreset {
    Default,
    Light,
    Standard,
    Aggressive,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BreakerPreset {
    Default,
    Classic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BudgetPreset {
    Default,
    AwsQuota,
}
