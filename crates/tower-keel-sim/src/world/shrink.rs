//! Making a world simpler while it still shows a harm.

use super::model::*;

impl World {
    pub(super) fn shrink(mut self, shows_harm: impl Fn(&Self) -> bool) -> Self {
        while let Some(simpler) = self.simpler().into_iter().find(&shows_harm) {
            self = simpler;
        }
        self
    }

    /// Each differs from this one by one step, and no step undoes another.
    fn simpler(&self) -> Vec<Self> {
        let mut worlds = Vec::new();
        let mut step = |applies: bool, change: &dyn Fn(&mut Self)| {
            if applies {
                worlds.push(self.clone());
                worlds.last_mut().map(change);
            }
        };
        let has_both = self.arrivals.is_some() && self.batch.is_some();
        step(has_both, &|it| it.arrivals = None);
        step(has_both, &|it| it.batch = None);
        step(self.has_heavy_tail, &|it| it.has_heavy_tail = false);
        step(self.members > 2, &|it| it.members -= 1);
        step(self.arrivals.is_some_and(|it| it.burst > 1), &|it| {
            it.arrivals.iter_mut().for_each(|it| it.burst = 1)
        });
        for (at, trouble) in self.troubles.iter().enumerate() {
            step(true, &|it| _ = it.troubles.remove(at));
            step(trouble.says != Says::Nothing, &|it| it.troubles[at].says = Says::Nothing);
        }
        for (at, class) in self.classes.iter().enumerate() {
            step(self.classes.len() > 1, &|it| _ = it.classes.remove(at));
            step(class.has_ids, &|it| it.classes[at].has_ids = false);
            step(class.credential.is_none(), &|it| it.classes[at].credential = Some(0));
            step(class.method != Method::Read, &|it| it.classes[at].method = Method::Read);
            step(class.slowness > 1.0, &|it| it.classes[at].slowness = 1.0);
            step(class.patience != Patience::Endless, &|it| {
                it.classes[at].patience = Patience::Endless
            });
        }
        worlds
    }
}
