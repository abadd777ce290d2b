//! What a section takes from the more general one that it overrides.

use super::sections::*;

pub(crate) trait Inherit: Clone {
    /// With the settings of `base` that it neither has nor rules out.
    fn inherit(self, base: Self) -> Self;

    /// Turned on or off as `other` is.
    fn switched_as(self, other: &Self) -> Self;
}

/// `$trim` takes from `$base` what `$own` rules out.
macro_rules! inherit {
    ($section:ty $(, |$own:ident, $base:ident| $trim:block)?) => {
        impl Inherit for $section {
            fn inherit(self, base: Self) -> Self {
                $(let base = { let ($own, mut $base) = (&self, base); $trim; $base };)?
                self.or(base)
            }

            fn switched_as(self, other: &Self) -> Self {
                Self { enabled: other.enabled, ..self }
            }
        }
    };
}

// A preset starts the tuning afresh, but says nothing of whether a layer is on, nor of its keys.
inherit!(Retry, |own, base| {
    if own.preset.is_some() {
        base = Retry { enabled: base.enabled, ..Retry::default() };
    } else if own.fixed_delay.is_some() {
        (base.base_delay, base.factor) = (None, None);
    } else if own.base_delay.is_some() || own.factor.is_some() {
        base.fixed_delay = None;
    }
});

inherit!(Breaker, |own, base| {
    if own.preset.is_some() {
        base = Breaker {
            enabled: base.enabled,
            observe_only: base.observe_only,
            not_ready_while_open: base.not_ready_while_open,
            per_host: base.per_host,
            per_route: base.per_route,
            max_keys: base.max_keys,
            label_keys: base.label_keys,
            ..Breaker::default()
        };
    } else if own.open_for.is_some() || own.open_for_growing.is_some() {
        (base.open_for, base.open_for_growing) = (None, None);
    }
});

inherit!(Budget, |own, base| {
    let base_is_bucket =
        base.bucket_key().is_some() || base.preset == Some(super::types::BudgetPreset::AwsQuota);
    let other_kinds_key = if base_is_bucket { own.ratio_key() } else { own.bucket_key() };
    if own.preset.is_some() || other_kinds_key.is_some() {
        let Budget { enabled, shared, per_host, max_keys, label_keys, .. } = base;
        base = Budget { enabled, shared, per_host, max_keys, label_keys, ..Budget::default() };
    }
});

inherit!(Cooldown);
inherit!(Concurrency);
inherit!(Hedge);
#[cfg(feature = "http")]
inherit!(Http);
#[cfg(feature = "http")]
inherit!(Resume);
#[cfg(feature = "grpc")]
inherit!(Grpc);

#[cfg(feature = "http")]
inherit!(Buffer, |own, base| {
    if own.event_streams.is_some() || own.first_output_within.is_some() {
        (base.event_streams, base.first_output_within) = (None, None);
    }
});

impl Inherit for Deadline {
    fn inherit(self, base: Self) -> Self {
        self.or(base)
    }

    fn switched_as(self, _: &Self) -> Self {
        self
    }
}

macro_rules! sections {
    ($($(#[$cfg:meta])* $key:ident: $kind:ty),*) => {
        impl Sections {
            /// Each section starts from that of the `preset`.
            pub(crate) fn starting_from(self, preset: Self) -> Self {
                Self {$(
                    $(#[$cfg])*
                    $key: [preset.$key, self.$key].into_iter().flatten().reduce(|base, own| own.inherit(*base).into()),
                )*}
            }
        }
    };
}
each_section!(sections);
