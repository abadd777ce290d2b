//! Other settings for some routes or hosts, which cascade from general to specific.
//!
//! A set of overrides is given by their places in the file's list. Its *chain* has all of them, and the top
//! level. Its *key* has only those that no other implies, as `/users/{id}` implies `/users`. So most keys
//! are a single override, and a longer one is a mix, such as of a host and a route.

use std::{borrow::Cow, collections::HashMap, fmt};

use serde_json::Value;
use tower_keel_core::{internal::telemetry::warn_of_setting, protocol::Host};

use super::selector::{Index, Places, Selector};
use crate::settings::{Build, Inherit, Invalid, Sections, Table, each_section, read};

pub(super) struct Overrides {
    pub(super) name: String,
    /// The top level, and then from general to specific.
    list: Vec<Override>,
    index: Index,
    places: HashMap<Selector, usize>,
}

struct Override {
    selector: Selector,
    /// Its route or host as the file has it, and that after `routes` or `hosts`.
    text: String,
    path: String,
    /// As the file has them.
    sections: Sections,
    /// The same, with what they inherit.
    resolved: Sections,
    chain: Places,
}

/// Finds one section among them all.
type Pick<T> = fn(&Sections) -> Option<&T>;

impl Overrides {
    /// Also checks that all can be built.
    pub(super) fn read(
        name: String,
        top: Sections,
        routes: Option<Value>,
        hosts: Option<Value>,
    ) -> Result<Self, Invalid> {
        let places = HashMap::from([(Selector::All, 0)]);
        let mut all = Self { name, list: Vec::new(), index: Index::new(), places };
        all.add(Selector::All, String::new(), String::new(), top)?;

        let mut found = Vec::new();
        for (kind, table, parse) in
            [("routes", routes, Selector::route as fn(&str) -> _), ("hosts", hosts, Selector::host)]
        {
            for (text, sections) in Table::new(kind, table.unwrap_or_default())?.0 {
                let path = format!("{kind}.{text:?}");
                let selector = parse(&text).map_err(|allowed| must_be(&path, allowed))?;
                found.push((selector, text, read(&path, sections)?, path));
            }
        }
        found.sort_by_cached_key(|(selector, ..)| selector.specificity());
        for (selector, text, sections, path) in found {
            let at = all.list.len();
            // Format 1 takes `/:id` beside `/{id}`.
            let is_twin =
                |&other: &usize| !selector.has_colon() && !all.list[other].selector.has_colon();
            if all.index.add(&selector, at).iter().any(is_twin)
                || all.places.insert(selector.clone(), at).is_some()
            {
                return Err(must_be(&path, "listed only once"));
            }
            all.add(selector, text, path, sections)?;
            // With overrides the stack is not known before the request, so it is always ready.
            let mut breakers =
                [at, 0].into_iter().filter_map(|at| all.list[at].resolved.breaker.as_ref());
            if breakers.next().is_some_and(|it| {
                it.not_ready_while_open == Some(true) && it.enabled != Some(false)
            }) {
                return Err(must_be(
                    &all.list[at].path,
                    "left out of a file with `not_ready_while_open`",
                ));
            }
        }
        Ok(all)
    }

    fn add(
        &mut self,
        selector: Selector,
        text: String,
        path: String,
        sections: Sections,
    ) -> Result<(), Invalid> {
        let (at, chain, resolved) =
            (self.list.len(), self.index.covering(&selector), Sections::default());
        self.list.push(Override { selector, text, path, sections, resolved, chain });
        self.list[at].resolved = self.resolve(&[at])?;
        Ok(())
    }

    /// With the top level.
    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    /// The key of the overrides that a request matches.
    pub(super) fn find(&self, host: Option<Host<'_>>, path: &str) -> Places {
        self.key(&self.index.matching(host, path))
    }

    /// The key of those of `selectors` that this file has.
    pub(super) fn key_of(&self, selectors: &[Selector]) -> Places {
        let places: Vec<_> =
            selectors.iter().filter_map(|selector| self.places.get(selector).copied()).collect();
        self.key(&self.chain(&places))
    }

    pub(super) fn selectors(&self, key: &[usize]) -> Vec<Selector> {
        key.iter().map(|&at| self.list[at].selector.clone()).collect()
    }

    /// The key of the overrides whose part those of `key` use, for the section that `is_set` looks for.
    pub(super) fn owner(&self, key: &[usize], is_set: impl Fn(&Sections) -> bool) -> Places {
        self.key(&self.setters(key, is_set))
    }

    /// The name of the layers of `key` in logs and metrics.
    pub(super) fn name_of(&self, key: &[usize]) -> String {
        let texts = key.iter().filter(|&&at| at > 0).map(|&at| &self.list[at].text);
        texts.fold(self.name.clone(), |name, text| format!("{name} {text}"))
    }

    /// The sections that `key` is the [owner](Self::owner) of, with what they inherit.
    pub(super) fn sections(&self, key: &[usize]) -> Cow<'_, Sections> {
        match *key {
            [at] => Cow::Borrowed(&self.list[at].resolved),
            _ => Cow::Owned(
                self.resolve(key)
                    .expect("a mix falls back on sections that the file has shown valid"),
            ),
        }
    }

    fn resolve(&self, key: &[usize]) -> Result<Sections, Invalid> {
        macro_rules! sections {
    ($($(#[$cfg:meta])* $name:ident: $kind:ty),*) => {
        Ok(Sections {$(
            $(#[$cfg])*
            $name: self.section(key, stringify!($name), |it| it.$name.as_deref())?.map(Box::new),
        )*})
    };
}
        each_section!(sections)
    }

    fn section<T: Build + Inherit>(
        &self,
        key: &[usize],
        name: &str,
        pick: Pick<T>,
    ) -> Result<Option<T>, Invalid> {
        let is_set = |sections: &Sections| pick(sections).is_some();
        let setters = self.setters(key, is_set);
        let whole = (*self.key(&setters) == *key).then(|| self.cascade(&setters, pick)).flatten();
        let Some(Err(conflict)) = whole.as_ref().map(|whole| whole.build("")) else {
            return Ok(whole);
        };
        let last = key[key.len() - 1];
        let conflict = conflict.under(name).under(&self.list[last].path);

        // Overrides that are each valid may be at odds, as one's `max_delay` with another's `base_delay`. Then the
        // general ones give way, except in whether the section is on.
        let mut fewer = [self.setters(&[last], is_set), vec![0, last]]
            .into_iter()
            .filter_map(|places| Some(self.cascade(&places, pick)?.switched_as(whole.as_ref()?)));
        let fitting = fewer.find(|section| section.build("").is_ok());
        if fitting.is_some() {
            warn_of_setting(&format_args!(
                "{conflict}, so it does not start from the overrides above it"
            ));
        }
        fitting.map(Some).ok_or(conflict)
    }

    /// The section of the last of `places`, with what it inherits from the others.
    fn cascade<T: Inherit>(&self, places: &[usize], pick: Pick<T>) -> Option<T> {
        let sections = places.iter().filter_map(|&at| pick(&self.list[at].sections));
        sections.cloned().reduce(|general, specific| specific.inherit(general))
    }

    /// The top level, and those in the chain of `key` that have a section.
    fn setters(&self, key: &[usize], is_set: impl Fn(&Sections) -> bool) -> Vec<usize> {
        let mut chain = self.chain(key);
        chain.retain(|&at| at == 0 || is_set(&self.list[at].sections));
        chain
    }

    fn chain(&self, key: &[usize]) -> Vec<usize> {
        let mut chain = vec![0];
        chain.extend(key.iter().flat_map(|&at| &self.list[at].chain));
        chain.sort_unstable();
        chain.dedup();
        chain
    }

    fn key(&self, chain: &[usize]) -> Places {
        let mut key = Places::new();
        for at in chain.iter().rev() {
            if !key.iter().any(|&specific| self.list[specific].chain.binary_search(at).is_ok()) {
                key.insert(0, *at);
            }
        }
        key
    }
}

fn must_be(path: &str, allowed: &str) -> Invalid {
    Invalid::new(path, format_args!("must be {allowed}"))
}

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list.iter().map(|it| &it.selector)).finish()
    }
}
