//! Running a stack through many worlds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use http::{Request, Response};
use tower_keel_core::BoxError;
use tower_layer::Layer;
use tower_service::Service;

use super::{
    Harm, Oracle, Remote, Server,
    model::World,
    oracles::Runs,
    run::{Client, bare, client_of},
};

/// Looks for harm that a stack does, in worlds whose traffic, callers and troubles are drawn at random.
///
/// The stack and a bare client meet the same draws in virtual time, and each [`Oracle`] judges the pair. A
/// world depends only on its seed, which also seeds the tower-keel layers. Requests are of the type
/// `http::Request<String>`.
///
/// ```
/// use tower_keel::presets;
/// use tower_keel_sim::Worlds;
///
/// let worlds = Worlds::new(presets::client);
/// let survey = worlds.run(0..20);
/// if let Some(harm) = survey.harms().first() {
///     panic!("{}", worlds.explain(harm));
/// }
/// ```
///
#[doc = include_str!("../../reference/worlds.md")]
#[must_use]
pub struct Worlds<'a> {
    client: Box<dyn Fn(Vec<Server>) -> Client + Sync + 'a>,
    has_members: bool,
    has_overloads: bool,
    is_for_llm_apis: bool,
}

impl<'a> Worlds<'a> {
    /// For the layer that `stack` makes, anew for each world.
    pub fn new<L, S, B>(stack: impl Fn() -> L + Sync + 'a) -> Self
    where
        L: Layer<Server, Service = S>,
        S: Service<Request<String>, Response = Response<B>> + Clone + 'static,
    {
        Self {
            has_members: false,
            ..Self::failover(move |servers| stack().layer(servers[0].clone()))
        }
    }

    /// For a `client`'s stack that calls a server behind a `guard`. A third of these servers get 1.1 to 10 times as
    /// many calls as they can do.
    ///
    /// ```
    /// use tower_keel::presets;
    ///
    /// println!("{}", tower_keel_sim::Worlds::guarded(presets::client, presets::server).run(0..5));
    /// ```
    pub fn guarded<L, G, S, B>(
        client: impl Fn() -> L + Sync + 'a,
        guard: impl Fn() -> G + Sync + 'a,
    ) -> Self
    where
        G: Layer<Server, Service: Service<Request<String>, Error: Into<BoxError>>>,
        L: Layer<Remote<G::Service>, Service = S>,
        S: Service<Request<String>, Response = Response<B>> + Clone + 'static,
    {
        let stacks =
            move |servers: Vec<Server>| client().layer(Remote(guard().layer(servers[0].clone())));
        Self { has_members: false, has_overloads: true, ..Self::failover(stacks) }
    }

    /// For the `client` that is made of two to four members.
    ///
    /// ```
    /// use tower_keel::{Member, presets};
    /// use tower_keel_sim::{Worlds, world::Server};
    ///
    /// let member = |server: Server| Member::new(server.name(), server.clone()).priority(server.priority());
    /// let worlds = Worlds::failover(|servers| presets::llm().failover(servers.into_iter().map(member)).unwrap());
    /// println!("{}", worlds.for_llm_apis().run(0..5));
    /// ```
    pub fn failover<S, B>(client: impl Fn(Vec<Server>) -> S + Sync + 'a) -> Self
    where
        S: Service<Request<String>, Response = Response<B>> + Clone + 'static,
    {
        Self {
            client: Box::new(move |servers| client_of(client(servers))),
            has_members: true,
            has_overloads: false,
            is_for_llm_apis: false,
        }
    }

    /// Also asks for [`Oracle::BatchIsKept`], which a stack that fails fast does not promise, and that a 402 is taken
    /// for a member's spent quota. Calls are then expected to wait for as long as their callers do.
    pub fn for_llm_apis(self) -> Self {
        Self { is_for_llm_apis: true, ..self }
    }

    /// Runs the worlds of these `seeds`.
    ///
    /// # Panics
    ///
    /// If the stack does, or drops a request's extensions.
    pub fn run(&self, seeds: impl IntoIterator<Item = u64>) -> Survey {
        let mut survey = Survey::default();
        for seed in seeds {
            let world = self.draw(seed);
            let harms = self.judge(&world);
            let trouble = match &world.troubles[..] {
                [] => "none",
                [trouble] => trouble.ailment.name(),
                _ => "two at once",
            };
            let row = survey.rows.entry(trouble).or_default();
            row.worlds += 1;
            row.harmed += usize::from(!harms.is_empty());
            harms.iter().for_each(|harm| *row.by_oracle.entry(harm.oracle()).or_default() += 1);
            survey.harms.extend(harms);
        }
        survey
    }

    /// The simplest form of the world that still shows this `harm`, in a few lines.
    pub fn explain(&self, harm: &Harm) -> String {
        let find =
            |world: &World| self.judge(world).into_iter().find(|it| it.oracle() == harm.oracle());
        let world = self.draw(harm.seed()).shrink(|world| find(world).is_some());
        format!("{}\n{world}", find(&world).as_ref().unwrap_or(harm))
    }

    fn draw(&self, seed: u64) -> World {
        let world = World::draw(seed, self.has_members);
        if self.has_overloads { world.overloaded_by_chance() } else { world }
    }

    fn judge(&self, world: &World) -> Vec<Harm> {
        let (ours, bare) = (&world.run(&self.client), &world.run(&bare));
        Runs { world, ours, bare, is_for_llm_apis: self.is_for_llm_apis }.judge()
    }
}

impl fmt::Debug for Worlds<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worlds").finish_non_exhaustive()
    }
}

/// What [`Worlds::run`] has found. It displays as a table by trouble.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    rows: BTreeMap<&'static str, Row>,
    harms: Vec<Harm>,
}

#[derive(Clone, Debug, Default)]
struct Row {
    worlds: usize,
    harmed: usize,
    by_oracle: BTreeMap<Oracle, usize>,
}

impl Survey {
    /// In the order of the seeds. A world may have one for each oracle.
    pub fn harms(&self) -> &[Harm] {
        &self.harms
    }

    /// How many worlds have any.
    pub fn harmed(&self) -> usize {
        self.harms.iter().map(Harm::seed).collect::<BTreeSet<_>>().len()
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {:20} | Worlds | Harmed | Promises broken |\n|---|---|---|---|", "Trouble")?;
        for (trouble, Row { worlds, harmed, by_oracle }) in &self.rows {
            let oracles: Vec<_> = by_oracle
                .iter()
                .map(|(oracle, count)| format!("\"{oracle}\" in {count}"))
                .collect();
            writeln!(f, "| {trouble:20} | {worlds:6} | {harmed:6} | {} |", oracles.join(", "))?;
        }
        let worlds: usize = self.rows.values().map(|row| row.worlds).sum();
        write!(f, "| {:20} | {worlds:6} | {:6} | |", "all", self.harmed())
    }
}
