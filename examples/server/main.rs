//! Overloads a server that does real work, over loopback: bare, with Tower's fixed limit, and with
//! `presets::server()`. It prints the goodput at each load, and plots it.
//!
//! ```text
//! cargo run --example server -- --plot goodput.svg
//! ```

mod load;
mod plot;

use std::{hint::black_box, path::PathBuf, time::Duration};

use axum::{Router, error_handling::HandleErrorLayer, http::StatusCode, routing::get};
use clap::Parser;
use tokio::{net::TcpListener, runtime, task::spawn_blocking, time::Instant};
use tower::{BoxError, ServiceBuilder, limit::GlobalConcurrencyLimitLayer};
use tower_keel::presets;

/// Measures a server's goodput against the load that it is offered.
#[derive(Parser)]
#[command(name = "server")]
struct Args {
    /// The loads, as multiples of the capacity
    #[arg(long, value_delimiter = ',', default_value = "0.5,0.9,1.2,2,3,5", value_parser = load::parse)]
    loads: Vec<f64>,
    /// The seconds that each is kept up
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Write a chart to this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
}

/// A call keeps the server's one worker thread busy for about this long.
const CALL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum Guard {
    Bare,
    Fixed(usize),
    Keel,
}

impl Guard {
    /// The first limit suits this server. The second would suit one with quicker calls, or more cores.
    const ALL: [Self; 4] = [Self::Bare, Self::Fixed(16), Self::Fixed(128), Self::Keel];

    fn name(self) -> String {
        match self {
            Self::Bare => "bare".into(),
            Self::Fixed(limit) => format!("Tower's limit of {limit}"),
            Self::Keel => "presets::server()".into(),
        }
    }

    fn around(self, app: Router) -> Router {
        match self {
            Self::Bare => app,
            Self::Fixed(limit) => app.layer(
                ServiceBuilder::new()
                    .layer(HandleErrorLayer::new(async |_: BoxError| {
                        StatusCode::SERVICE_UNAVAILABLE
                    }))
                    .load_shed()
                    .layer(GlobalConcurrencyLimitLayer::new(limit)),
            ),
            Self::Keel => app.layer(presets::server()),
        }
    }
}

fn crunch(rounds: u64) -> u64 {
    (0..rounds)
        .fold(1, |hash: u64, n| black_box(hash.rotate_left(5) ^ n).wrapping_mul(0x0100_0000_01b3))
}

fn time_of(rounds: u64) -> Duration {
    let start = Instant::now();
    black_box(crunch(rounds));
    start.elapsed()
}

/// The answers that come in time, as a share of the capacity.
fn goodput(guard: Guard, load: f64, rounds: u64, time: Duration) -> Result<f64, BoxError> {
    let runtime =
        runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?;
    let answers = runtime.block_on(async {
        // The work goes on when its caller has left, as a database's would.
        let handler =
            async move || spawn_blocking(move || crunch(rounds)).await.unwrap_or(0).to_string();
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(
            axum::serve(listener, guard.around(Router::new().route("/", get(handler))))
                .into_future(),
        );
        load::offer(&url, CALL.div_f64(0.5), Duration::from_secs(2)).await?;
        load::offer(&url, CALL.div_f64(load), time).await
    });
    runtime.shutdown_timeout(2 * CALL);
    Ok(f64::from(answers?) * CALL.div_duration_f64(time))
}

fn main() -> Result<(), BoxError> {
    let Args { loads, seconds, plot } = Args::parse();
    const SAMPLE: u64 = 50_000_000;
    let rounds = (SAMPLE as f64 * CALL.div_duration_f64(time_of(SAMPLE))) as u64;

    println!("Goodput at {loads:?} times the capacity:");
    let mut lines = Vec::new();
    for guard in Guard::ALL {
        let point =
            |&load| Ok((load, 100.0 * goodput(guard, load, rounds, Duration::from_secs(seconds))?));
        let points = loads.iter().map(point).collect::<Result<Vec<_>, BoxError>>()?;
        let row: String = points.iter().map(|(_, goodput)| format!("{goodput:5.0}%")).collect();
        println!("{:22}{row}", guard.name());
        lines.push((guard.name(), points));
    }
    plot.map_or(Ok(()), |path| plot::draw(&path, &lines))
}
