//! The fleet and the name under which a layer is shared.

use std::{fmt, sync::Arc};

use super::{census::Census, link::Link};
use crate::Fleet;

#[derive(Clone)]
pub struct Sharing {
    census: Arc<Census>,
    /// Tells apart the layers of one name, such as those of a config file's routes.
    part: Arc<str>,
}

impl Sharing {
    pub fn new(fleet: &Fleet, name: &str) -> Self {
        let census = fleet.census(name);
        census.note_use();
        Self { census, part: "".into() }
    }

    pub fn part(&self, part: &str) -> Self {
        Self { census: Arc::clone(&self.census), part: part.into() }
    }

    /// For one `key` of a layer of this `kind`.
    pub fn link(&self, kind: &str, key: Option<&str>) -> Arc<Link> {
        self.census.link(kind, [&*self.part].into_iter().chain(key))
    }
}

impl PartialEq for Sharing {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.census, &other.census) && self.part == other.part
    }
}

impl fmt::Debug for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.census.source.fmt(f)
    }
}
