//! The stacks that are compared.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::time::{Sleep, sleep};
use tower::{
    BoxError,
    layer::util::Identity,
    retry::{
        Policy,
        budget::{Budget, TpsBudget},
    },
};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, RetryBudget, RetryBudgetLayer, RetryLayer, http::Http,
    presets,
};
use tower_keel_sim::{Report, Scenario};

#[derive(Clone, Copy)]
pub enum Stack {
    Bare,
    Naive,
    Tower,
    Classic,
    Keel,
    Earning,
}

impl Stack {
    pub const ALL: [Self; 6] =
        [Self::Bare, Self::Naive, Self::Tower, Self::Classic, Self::Keel, Self::Earning];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bare => "no middleware",
            Self::Naive => "naive retries",
            Self::Tower => "tower + TpsBudget",
            Self::Classic => "classic breaker",
            Self::Keel => "tower-keel",
            Self::Earning => "tower-keel, earning",
        }
    }

    pub fn run(self, scenario: &Scenario, seed: u64) -> Result<Report, BoxError> {
        let retry = || RetryLayer::new(Http::client());
        let classic = || {
            let budget = RetryBudget::ratio(0.2).build().expect("in range");
            let breaker = CircuitBreaker::classic(5, Duration::from_secs(30), 3).expect("in range");
            (
                RetryBudgetLayer::new(budget),
                retry(),
                CircuitBreakerLayer::new(Http::client()).breaker(breaker.clone()),
            )
        };
        let earning = || {
            let budget = RetryBudget::ratio(0.1).success_earns_retry().build().expect("in range");
            (RetryBudgetLayer::new(budget), retry(), CircuitBreakerLayer::new(Http::client()))
        };
        let jitter = Arc::new(Mutex::new(SmallRng::seed_from_u64(seed)));
        let towers = || {
            tower::retry::RetryLayer::new(TowerPolicy {
                budget: Arc::default(),
                jitter: Arc::clone(&jitter),
                retries: 0,
            })
        };
        Ok(match self {
            Self::Bare => scenario.run(seed, Identity::new),
            Self::Naive => scenario.run(seed, retry),
            Self::Tower => scenario.run(seed, towers),
            Self::Classic => scenario.run(seed, classic),
            Self::Keel => scenario.run(seed, presets::client),
            Self::Earning => scenario.run(seed, earning),
        }?)
    }
}

/// Our default attempts and backoff, under Tower's default budget: 20%, plus 10 a second.
#[derive(Clone)]
struct TowerPolicy {
    budget: Arc<TpsBudget>,
    jitter: Arc<Mutex<SmallRng>>,
    retries: u32,
}

impl<Req: Clone, Res, Err> Policy<Req, Res, Err> for TowerPolicy {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Res, Err>) -> Option<Sleep> {
        if self.retries == 0 {
            self.budget.deposit();
        }
        if result.is_ok() || self.retries == 3 || !self.budget.withdraw() {
            return None;
        }
        let longest = Duration::from_millis(500 << self.retries);
        self.retries += 1;
        Some(sleep(longest.mul_f64(self.jitter.lock().unwrap().random())))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}
