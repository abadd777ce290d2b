//! Other settings for some routes or hosts, which cascade from general to specific.
//!
//! A set of overrides is given by their places in the file's list. Its *chain* has all of them, and the top
//! level. Its *key* has only those that no other implies, as `/users/{id}` implies `/users`. So most keys
//! are a single override, and a longer one is a mix, such as of a host and a route.

use std::{collections::HashMap, fmt};

use tower_keel_core::{internal::telemetry::warn_of_setting, protocol::Host};

use super::{
    sections::{self, Sections, Tables},
    table::{Invalid, Table},
    target::{Index, Places, Target},
};

pub(super) struct Overrides {
    name: String,
    /// The top level, and then from general to specific.
    list: Vec<Override>,
    index: Index,
    places: HashMap<Target, usize>,
}

struct Override {
    target: Target,
    /// As the file has it.
    text: String,
    tables: Tables,
    chain: Places,
}

impl Overrides {
    /// Also returns the sections of the top level and of each override, which shows that all are valid.
    pub(super) fn read(
        root: &mut Table,
        name: &str,
        top: Tables,
    ) -> Result<(Self, Vec<Sections>), Invalid> {
        let top = Override {
            target: Target::All,
            text: String::new(),
            tables: top,
            chain: [0][..].into(),
        };
        let places = HashMap::from([(Target::All, 0)]);
        let mut all = Self { name: name.into(), list: vec![top], index: Index::new(), places };
        let mut listed = vec![all.sections(&[0], &Sections::default())?];

        let mut found = Vec::new();
        for (kind, parse) in [("routes", Target::route as fn(&str) -> _), ("hosts", Target::host)] {
            for (text, table) in
                root.table(kind)?.map(Table::into_tables).transpose()?.unwrap_or_default()
            {
                found.push((parse(&text).map_err(|allowed| table.invalid(allowed))?, text, table));
            }
        }
        found.sort_by_cached_key(|(target, ..)| target.specificity());
        for (target, text, mut table) in found {
            let at = all.list.len();
            // Format 1 takes `/:id` beside `/{id}`.
            let is_twin =
                |&other: &usize| !target.has_colon() && !all.list[other].target.has_colon();
            if all.index.add(&target, at).iter().any(is_twin)
                || all.places.insert(target.clone(), at).is_some()
            {
                return Err(table.invalid("listed only once"));
            }
            let tables = Tables::take(&mut table)?;
            table.finish()?;
            all.list.push(Override { chain: all.index.covering(&target), target, text, tables });
            let sections = all.sections(&[at], &listed[0])?;
            // With overrides the stack is not known before the request, so it is always ready.
            if sections.breaker.layer.as_ref().is_some_and(|breaker| breaker.not_ready_while_open) {
                return Err(table.invalid("left out of a file with `not_ready_while_open`"));
            }
            listed.push(sections);
        }
        Ok((all, listed))
    }

    /// The key of the overrides that a request matches.
    pub(super) fn find(&self, host: Option<Host<'_>>, path: &str) -> Places {
        self.key(&self.index.matching(host, path))
    }

    /// The key of those of `targets` that this file has.
    pub(super) fn key_of(&self, targets: &[Target]) -> Places {
        let places: Vec<_> =
            targets.iter().filter_map(|target| self.places.get(target).copied()).collect();
        self.key(&self.chain(&places))
    }

    pub(super) fn targets(&self, key: &[usize]) -> Vec<Target> {
        key.iter().map(|&at| self.list[at].target.clone()).collect()
    }

    /// The key of the overrides whose state those of `key` use for a `section`.
    pub(super) fn owner(&self, key: &[usize], section: &str) -> Places {
        self.key(&self.setters(key, section))
    }

    /// The settings for `key`, given those of the `top` level.
    pub(super) fn sections(&self, key: &[usize], top: &Sections) -> Result<Sections, Invalid> {
        let mut sections = top.borrowed();
        sections.cooldown_is_implied =
            self.chain(key).iter().all(|&at| self.list[at].tables.get("cooldown").is_none());
        for section in sections::names() {
            let owner = self.owner(key, section);
            let has_state = ["breaker", "budget", "cooldown"].contains(&section);
            if *owner == *key || *owner != [0] && !has_state {
                self.read_section(&mut sections, &owner, section)?;
            }
        }
        Ok(sections)
    }

    fn read_section(
        &self,
        sections: &mut Sections,
        key: &[usize],
        section: &str,
    ) -> Result<(), Invalid> {
        let texts = key.iter().filter(|&&at| at > 0).map(|&at| &self.list[at].text);
        let name = texts.fold(self.name.clone(), |name, text| format!("{name} {text}"));
        let whole = self.cascade(&self.setters(key, section), section);
        let Err(conflict) = sections.read(&name, section, whole.clone()) else { return Ok(()) };

        // Overrides that are each valid may be at odds, as one's `max_delay` with another's `base_delay`. Then the
        // general ones give way, except in whether the section is on.
        let last = &key[key.len() - 1..];
        let fits = [self.setters(last, section), vec![0, last[0]]].iter().any(|fewer| {
            let mut table = self.cascade(fewer, section);
            table.iter_mut().zip(&whole).for_each(|(table, whole)| table.copy("enabled", whole));
            sections.read(&name, section, table).is_ok()
        });
        if !fits {
            return Err(conflict);
        }
        warn_of_setting(&format_args!(
            "{}, so it does not start from the overrides above it",
            conflict.0
        ));
        Ok(())
    }

    /// The `section` of the last of `places`, with what it inherits from the others.
    fn cascade(&self, places: &[usize], section: &str) -> Option<Table> {
        let tables = places.iter().filter_map(|&at| self.list[at].tables.get(section));
        tables.cloned().reduce(|general, mut specific| {
            sections::inherit(section, &mut specific, &general);
            specific
        })
    }

    /// The top level, and those in the chain of `key` that have the `section`.
    fn setters(&self, key: &[usize], section: &str) -> Vec<usize> {
        let mut chain = self.chain(key);
        chain.retain(|&at| at == 0 || self.list[at].tables.get(section).is_some());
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

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list.iter().map(|it| &it.target)).finish()
    }
}
