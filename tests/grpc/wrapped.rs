//! A protocol of the user's that wraps `Grpc`, and forwards only what the first release had.

use std::time::Duration;

use support::{server::*, *};
use tonic::{Code, Request, body::Body};
use tower::{BoxError, Layer};
use tower_keel::{
    Summary, Verdict,
    grpc::Grpc,
    protocol::{CallLimits, Classify, NextAttempt, Repeatable, Replay},
};
use tower_keel_sim::Step;

use crate::echo::*;

type Req = http::Request<Body>;
type Res = http::Response<Body>;

/// Gives every verdict a cause of its own.
#[derive(Clone)]
struct Wrapper(Grpc);

impl<Err: Into<BoxError> + 'static> Classify<Res, Err> for Wrapper {
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        self.0.classify(outcome).with_cause("wrapped")
    }

    fn annotate(&self, outcome: &mut Result<Res, Err>, summary: Summary) {
        self.0.annotate(outcome, summary);
    }
}

impl Replay<Req, Res> for Wrapper {
    type Saved = <Grpc as Replay<Req, Res>>::Saved;

    fn save(&self, request: &mut Req, limits: &mut CallLimits) -> Option<Self::Saved> {
        Replay::<_, Res>::save(&self.0, request, limits)
    }

    fn pass_on_deadline(&self, request: &mut Req, time_left: Duration) {
        Replay::<_, Res>::pass_on_deadline(&self.0, request, time_left);
    }

    fn review(&self, saved: &mut Self::Saved, response: Option<&Res>, verdict: Verdict) -> Verdict {
        self.0.review(saved, response, verdict)
    }

    fn repeatable(&self, saved: &Self::Saved) -> Repeatable {
        Replay::<_, Res>::repeatable(&self.0, saved)
    }

    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Req> {
        Replay::<_, Res>::replay(&self.0, saved, next)
    }
}

#[tokio::test]
async fn it_keeps_the_deadline_before_and_after_the_response_headers() {
    let hangs =
        Echo::new(
            |number| if number == 1 { pushback(Code::Unavailable, &[]) } else { Step::hang() },
        );
    for (server, path, attempts) in
        [(hangs, UNARY, 2), (Echo::failing(Code::Ok, 0), "/test.Echo/Stalls", 1)]
    {
        let channel = retry(Wrapper(repeating())).layer(server.channel().await);
        let mut request = Request::new(String::new());
        request.set_timeout(ms(500));
        let status = soon(unary(&channel, path, request)).await.unwrap_err();
        assert_eq!((status.code(), server.attempts.count()), (Code::DeadlineExceeded, attempts));
    }
}
