//! A breaker in front of a backend that does as it is told.

use tokio::task::JoinHandle;
use tower::{BoxError, Layer, ServiceExt};
use tower_keel::{
    CircuitBreaker, CircuitBreakerBuilder, CircuitBreakerLayer, CircuitState, Rejected, Verdict,
    breaker::CircuitBreakerService,
};

use crate::{AsTold, Play, Puppet, as_told, fail, puppet, send};

pub struct Rig {
    pub breaker: CircuitBreaker,
    pub service: CircuitBreakerService<Puppet, AsTold>,
}

impl Rig {
    pub fn new(builder: CircuitBreakerBuilder) -> Self {
        Self::over(builder.build().unwrap())
    }

    pub fn over(breaker: CircuitBreaker) -> Self {
        Self {
            service: CircuitBreakerLayer::new(as_told()).breaker(breaker.clone()).layer(puppet()),
            breaker,
        }
    }

    /// Makes these calls one after another, none of which may be rejected.
    pub async fn play(&self, plays: impl IntoIterator<Item = Play>) -> CircuitState {
        for play in plays {
            let result = send(&self.service, play).await;
            assert!(!result.is_err_and(|error| error.is::<Rejected>()), "{play:?} was rejected");
        }
        self.breaker.state()
    }

    /// Begins a call and leaves it running.
    pub async fn start(&self, play: Play) -> JoinHandle<Result<(), BoxError>> {
        let call = tokio::spawn(self.service.clone().oneshot(play));
        tokio::task::yield_now().await;
        call
    }

    /// The rejection of a call that would not be counted.
    pub async fn rejection(&self) -> Option<Rejected> {
        send(&self.service, fail(Verdict::local())).await.unwrap_err().downcast_ref().cloned()
    }
}
