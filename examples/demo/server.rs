//! A server that misbehaves on a schedule.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tokio::{net::TcpListener, time::Instant};

#[derive(Clone, Copy)]
pub enum Mood {
    Healthy,
    Blips,
    RateLimit,
    Outage,
}

pub struct Phase {
    pub name: &'static str,
    pub story: &'static str,
    pub mood: Mood,
    /// The second at which the phase ends.
    pub until: u64,
}

pub const PHASES: [Phase; 7] = [
    Phase {
        name: "healthy",
        story: "the server answers every request",
        mood: Mood::Healthy,
        until: 1,
    },
    Phase { name: "blips", story: "every tenth request gets a 503", mood: Mood::Blips, until: 4 },
    Phase { name: "healthy", story: "all is well again", mood: Mood::Healthy, until: 5 },
    Phase { name: "rate limit", story: "429 with Retry-After: 1", mood: Mood::RateLimit, until: 6 },
    Phase { name: "healthy", story: "all is well again", mood: Mood::Healthy, until: 8 },
    Phase { name: "outage", story: "every request gets a 503", mood: Mood::Outage, until: 14 },
    Phase { name: "recovery", story: "the server is back", mood: Mood::Healthy, until: 20 },
];

/// The index of the phase at `time` after the start.
pub fn phase_at(time: Duration) -> usize {
    PHASES.iter().position(|phase| time.as_secs() < phase.until).unwrap_or(PHASES.len() - 1)
}

#[derive(Clone)]
pub struct FlakyServer {
    pub url: String,
    requests: Arc<Mutex<[u32; PHASES.len()]>>,
    start: Instant,
}

impl FlakyServer {
    pub async fn start(start: Instant) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let server = Self { url, requests: Arc::default(), start };
        let handler = server.clone();
        let app = Router::new().fallback(async move || handler.answer());
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok(server)
    }

    /// The requests that arrived in each phase.
    pub fn requests(&self) -> [u32; PHASES.len()] {
        *self.requests.lock().unwrap()
    }

    fn answer(&self) -> Response {
        let phase = phase_at(self.start.elapsed());
        let mut requests = self.requests.lock().unwrap();
        requests[phase] += 1;
        match PHASES[phase].mood {
            Mood::Blips if requests[phase].is_multiple_of(10) => {
                StatusCode::SERVICE_UNAVAILABLE.into_response()
            }
            Mood::Healthy | Mood::Blips => "hello".into_response(),
            Mood::RateLimit => {
                (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response()
            }
            Mood::Outage => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        }
    }
}
