//! A world in words.

use std::fmt::{self, Display, Formatter};

use super::{Oracle, model::*, server::seconds};

fn time(time: f64) -> String {
    format!("{:.1?}", seconds(time))
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

impl Display for World {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(Arrivals { per_second, lasting, burst }) = self.arrivals {
            let bursts = if burst > 1 { format!(", in bursts of {burst}") } else { String::new() };
            writeln!(f, "  traffic: {per_second:.2} calls a second for {}{bursts}", time(lasting))?;
        }
        if let Some(Batch { workers, calls }) = self.batch {
            writeln!(f, "  traffic: {workers} workers make {calls} calls, and wait for each")?;
        }
        let total: f64 = self.classes.iter().map(|class| class.weight).sum();
        for (number, class) in self.classes.iter().enumerate() {
            writeln!(
                f,
                "  class {number}: {} of the calls, {class}",
                percent(class.weight / total)
            )?;
        }
        if self.members > 1 {
            writeln!(
                f,
                "  members: {} {}",
                self.members,
                if self.are_replicas { "replicas" } else { "providers" }
            )?;
        }
        let [success, failure, refusal] =
            [self.latency, self.failure_time, self.refusal_time].map(time);
        let tail = if self.has_heavy_tail { " with a heavy tail" } else { "" };
        write!(
            f,
            "  answers: a success takes {success}{tail}, a failure {failure}, a 429 {refusal}"
        )?;
        self.troubles.iter().try_for_each(|trouble| write!(f, "\n  trouble: {trouble}"))
    }
}

impl Display for Class {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { host, kind, method, tokens, .. } = self;
        let credential =
            self.credential.map_or("ever new credentials".into(), |it| format!("credential {it}"));
        write!(f, "{method:?} of kind {kind} on host {host}, {credential}, {tokens} tokens")?;
        if self.has_ids {
            f.write_str(", ids in the path")?;
        }
        if self.slowness > 1.0 {
            write!(f, ", {:.1} times as slow", self.slowness)?;
        }
        match self.patience {
            Patience::Endless => Ok(()),
            Patience::Timeout(limit) => write!(f, ", an outer timeout of {}", time(limit)),
            Patience::Deadline(limit) => write!(f, ", a deadline of {}", time(limit)),
        }
    }
}

impl Display for Trouble {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.ailment.name())?;
        match self.ailment {
            Ailment::Outage(failure) => write!(f, "({failure:?}) "),
            Ailment::Brownout(failure, share) => write!(f, "({} {failure:?}) ", percent(share)),
            Ailment::Slowness(factor) => write!(f, "({factor:.0} times) "),
            Ailment::Overload(capacity) => {
                let pause = if self.during.is_empty() { "" } else { ", and a pause" };
                write!(f, "({capacity:.2} a second in order{pause}) ")
            }
            Ailment::Limit(RateLimit { allowed, period, bucket, is_shared, .. }) => {
                let shape = bucket.map_or("a window".into(), |size| format!("a bucket of {size}"));
                write!(
                    f,
                    "({allowed} in {}, {shape}{}) ",
                    time(period),
                    if is_shared { ", shared" } else { "" }
                )
            }
            Ailment::Concurrency(slots) => write!(f, "({slots}) "),
            Ailment::Chance(share) => write!(f, "({}) ", percent(share)),
            Ailment::Denial(why, share) => write!(f, "({} {why:?}) ", percent(share)),
            Ailment::Doomed(status) => write!(f, "({status}) "),
            Ailment::FalseHeaders(limit) => write!(f, "(0 of {limit} left) "),
            Ailment::Hang | Ailment::SpentQuota => Ok(()),
        }?;
        match self.hits {
            Victims::Everyone => f.write_str("for everyone"),
            Victims::Member(member) => write!(f, "for member {member}"),
            Victims::Host(host) => write!(f, "for host {host}"),
            Victims::Credential(credential) => write!(f, "for credential {credential}"),
            Victims::Kind(kind) => write!(f, "for kind {kind}"),
            Victims::Requests(share) => write!(f, "for {} of the requests", percent(share)),
        }?;
        write!(f, " from {}", time(self.during.start))?;
        if self.during.end.is_finite() {
            write!(f, " to {}", time(self.during.end))?;
        }
        match self.says {
            Says::Nothing => Ok(()),
            Says::Hints => f.write_str(", with hints"),
            Says::HintsAtTimes => f.write_str(", with hints at times"),
            Says::Headers => f.write_str(", with headers"),
            Says::TooLong(hint) => write!(f, ", always with a hint of {hint}s"),
        }
    }
}

impl Ailment {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Outage(_) => "outage",
            Self::Brownout(..) => "brownout",
            Self::Hang => "hang",
            Self::Slowness(_) => "slowness",
            Self::Overload(_) => "overload",
            Self::Limit(RateLimit { counts_tokens: true, .. }) => "limit on tokens",
            Self::Limit(_) => "limit on requests",
            Self::Concurrency(_) => "limit on concurrency",
            Self::Chance(_) => "429s by chance",
            Self::Doomed(_) => "doomed requests",
            Self::SpentQuota => "spent quota",
            Self::Denial(..) => "key, model or prompt",
            Self::FalseHeaders(_) => "false headers",
        }
    }
}

impl Display for Oracle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NeverTwice => "never twice",
            Self::EveryCallEnds => "every call ends",
            Self::NoClassLoses => "no class loses",
            Self::NoBystanderWaits => "no bystander waits",
            Self::BatchIsKept => "a batch is kept",
            Self::HealthyMemberServes => "a healthy member serves",
            Self::LoadIsBounded => "load is bounded",
        })
    }
}
