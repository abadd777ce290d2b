//! One entry of `methodConfig`.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use tower_keel_core::internal::{
    backoff::{Backoff, Curve},
    protocol::GRPC_JITTER,
    time::scale,
};

use super::{ServiceConfigError, field::Field};
use crate::{
    code::{self, CodeSet},
    methods::MethodRules,
};

/// Proposal A6 reads anything above this as this.
const MAX_ATTEMPTS: f64 = 5.0;

pub(super) fn no_retries() -> MethodRules {
    MethodRules { max_attempts: Some(NonZeroU32::MIN), ..MethodRules::default() }
}

pub(super) fn retry_rules(entry: &Field<'_>) -> Result<MethodRules, ServiceConfigError> {
    let timeout = entry
        .get("timeout")?
        .if_present()
        .map(|timeout| timeout.duration(Duration::ZERO))
        .transpose()?;
    let Some(policy) = entry.get("retryPolicy")?.if_present() else {
        return Ok(MethodRules { timeout, ..no_retries() });
    };

    let max_attempts = max_attempts(&policy)?;
    let first = policy.get("initialBackoff")?.duration(Duration::from_nanos(1))?;
    let longest = policy.get("maxBackoff")?.duration(Duration::from_nanos(1))?;
    let factor =
        policy.get("backoffMultiplier")?.number("a number above 0", |factor| factor > 0.0)?;
    // The jitter comes after the cap, and may exceed it.
    let curve = move |retry: u32| scale(first, factor.powf(f64::from(retry) - 1.0)).min(longest);
    let backoff = Backoff {
        curve: Curve::Custom(Arc::new(curve)),
        floor: Duration::ZERO,
        cap: Duration::MAX,
        jitter: GRPC_JITTER,
    };

    let list = policy.get("retryableStatusCodes")?;
    if list.items()?.is_empty() {
        return Err(list.invalid("a list of at least one status code"));
    }
    Ok(MethodRules {
        codes: codes(&list)?,
        max_attempts,
        backoff: Some(Arc::new(backoff)),
        timeout,
        hedging_delay: None,
    })
}

pub(super) fn hedge_rules(entry: &Field<'_>) -> Result<MethodRules, ServiceConfigError> {
    let Some(policy) = entry.get("hedgingPolicy")?.if_present() else { return Ok(no_retries()) };
    if entry.get("retryPolicy")?.if_present().is_some() {
        return Err(policy.invalid("left out where there is a `retryPolicy`"));
    }
    let delay =
        policy.get("hedgingDelay")?.if_present().map(|delay| delay.duration(Duration::ZERO));
    Ok(MethodRules {
        codes: codes(&policy.get("nonFatalStatusCodes")?)?,
        max_attempts: max_attempts(&policy)?,
        hedging_delay: Some(delay.transpose()?.unwrap_or_default()),
        ..MethodRules::default()
    })
}

fn max_attempts(policy: &Field<'_>) -> Result<Option<NonZeroU32>, ServiceConfigError> {
    let attempts = policy
        .get("maxAttempts")?
        .number("a whole number above 1", |n| n > 1.0 && n.fract() == 0.0)?;
    Ok(NonZeroU32::new(attempts.min(MAX_ATTEMPTS) as u32))
}

fn codes(list: &Field<'_>) -> Result<CodeSet, ServiceConfigError> {
    let read_code = |item: Field<'_>| {
        item.read("a status code's name, or its number from 0 to 16", |value| {
            match value.as_str() {
                Some(name) => code::from_name(name),
                None => code::from_number(value.as_u64()?),
            }
        })
    };
    list.items()?.into_iter().map(read_code).collect()
}
