//! The keys of a stack's circuits, budgets and cooldowns, which its settings choose at run time.

use std::{borrow::Cow, sync::Arc};

use tower_keel_core::{
    internal::key::{Key, KeyKind, KeyOf, Keying, MemberId},
    protocol::Target,
};

use crate::settings::Kept;

#[derive(Clone, Debug)]
pub struct StackKey<P> {
    protocol: P,
    keying: Keying,
    per_host: bool,
    /// Most stacks have neither, and each call clones this.
    rest: Option<Arc<Rest>>,
}

#[derive(Debug)]
struct Rest {
    member: Option<MemberId>,
    per_route: bool,
    /// The config file's route that the calls are under.
    route: Option<Arc<str>>,
}

impl<P> StackKey<P> {
    pub(super) fn new<T>(
        protocol: P,
        part: &Kept<T>,
        member: Option<&MemberId>,
        route: Option<&Arc<str>>,
    ) -> Self {
        let per_route = part.per_route == Some(true);
        let keying = match member {
            _ if !part.is_on => Keying::Off,
            None if part.not_ready_while_open => Keying::Balanced,
            None if !per_route => Keying::Single,
            _ => Keying::ByRequest,
        };
        let rest = || Rest { member: member.cloned(), per_route, route: route.cloned() };
        let rest = (keying == Keying::ByRequest).then(|| Arc::new(rest()));
        Self { protocol, keying, per_host: part.is_on && part.per_host, rest }
    }
}

impl<Req, P: Target<Req>> KeyOf<Req> for StackKey<P> {
    #[inline]
    fn keying(&self) -> Keying {
        if self.per_host && P::HAS_HOSTS { Keying::ByRequest } else { self.keying }
    }

    fn key_of(&self, request: &Req) -> Option<Key> {
        let host = || self.per_host.then(|| self.protocol.host(request))?.map(Key::of_host);
        let Some(Rest { member, per_route, route }) = self.rest.as_deref() else { return host() };
        let key = member.as_ref().map_or_else(host, |member| Some(Key::of_member(&member.name)));
        // Paths on other hosts are too many for a circuit each, so there only the file's routes count.
        let route = per_route.then(|| match P::HAS_HOSTS {
            true => route.as_deref().map(Cow::Borrowed),
            false => self.protocol.kind(request, route.as_deref()),
        });
        let Some(route) = route.flatten() else { return key };
        Some(key.unwrap_or_else(|| Key::empty(KeyKind::Host)).with(|text| {
            text.extend(member.as_ref().map(|_| '?'));
            text.push_str(if route.is_empty() { "/" } else { &route });
        }))
    }

    fn member(&self) -> Option<&MemberId> {
        self.rest.as_ref()?.member.as_ref()
    }
}
