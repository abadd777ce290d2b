//! Six stacks through the same simulated failures: tables on stdout, and two charts.
//!
//! ```text
//! cargo run --release --example storms -- [--out DIR]
//! ```

mod batches;
mod charts;
mod fleets;
mod stacks;

use std::{fs, path::PathBuf, time::Duration};

use clap::Parser;
use stacks::Stack;
use tower::BoxError;
use tower_keel_sim::{Report, Scenario};

/// Compares six stacks in simulated failures.
#[derive(Parser)]
#[command(name = "storms")]
struct Args {
    /// Where to write the charts
    #[arg(long, value_name = "DIR", default_value = "target/storms")]
    out: PathBuf,
    /// The seed of every run
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

type Figures = fn(&Report) -> String;

fn success_and_load(report: &Report) -> String {
    let percent = report.success_rate() * 100.0;
    let decimals = if percent > 99.9 && percent < 100.0 { 3 } else { 1 };
    format!("{percent:.decimals$}%, ×{:.2}", report.load())
}

fn load_and_recovery(report: &Report) -> String {
    let recovery =
        report.recovery().map_or("never".into(), |time| format!("{:.0} s", time.as_secs_f64()));
    format!("×{:.2}, {recovery}", report.load())
}

fn rejected(report: &Report) -> String {
    format!("{} rejected", report.rejected())
}

fn shut_out(report: &Report) -> String {
    format!("shut out {:.0} s", report.rejections_end().as_secs_f64())
}

fn rows() -> Vec<(String, Scenario, Figures)> {
    let plain = |scenario: Scenario, figures: Figures| (scenario.to_string(), scenario, figures);
    let mut rows = Vec::from(
        [0.05, 0.3, 0.5, 0.9].map(|share| plain(Scenario::errors(share), success_and_load)),
    );
    rows.extend([
        plain(Scenario::outage(Duration::from_millis(300)), success_and_load),
        plain(Scenario::rare_calls(), success_and_load),
        plain(Scenario::slow_successes(), success_and_load),
        plain(Scenario::outage(Duration::from_secs(60)), load_and_recovery),
        plain(Scenario::hang(), load_and_recovery),
        plain(Scenario::overload(), load_and_recovery),
        plain(Scenario::overload().cache_hits(0.02), load_and_recovery),
        plain(Scenario::slow_answers(), shut_out),
        plain(Scenario::slow_answers().leavers(0.2), shut_out),
        plain(Scenario::slow_answers().fast_errors(0.2), shut_out),
        plain(Scenario::impatient_callers(), rejected),
        plain(Scenario::batch_after_idle(Duration::from_secs(12 * 3600)), success_and_load),
        plain(Scenario::slow_batch(), success_and_load),
        plain(Scenario::load_shedding(), success_and_load),
        plain(Scenario::doomed_calls(0.3), success_and_load),
    ]);
    let light_loads = [0.7, 0.9].map(|share| [2.0, 5.0, 50.0].map(|rate| (share, rate)));
    for (share, rate) in [(0.15, 50.0), (0.3, 50.0)].into_iter().chain(light_loads.concat()) {
        let scenario = Scenario::errors(share).rate(rate);
        rows.push((format!("{scenario}, {rate} calls/s"), scenario, success_and_load));
    }
    for processes in [10, 100, 1000] {
        let scenario = Scenario::errors(0.5).rate(100.0).processes(processes);
        rows.push((
            format!("50% fail, 100 calls/s, {processes} processes"),
            scenario,
            success_and_load,
        ));
    }
    rows
}

fn main() -> Result<(), BoxError> {
    let Args { out, seed } = Args::parse();
    fs::create_dir_all(&out).map_err(|error| format!("can't make {}: {error}", out.display()))?;

    let rows = rows();
    let mut table = vec![
        line("Scenario", Stack::ALL.map(|stack| stack.name().into())),
        line("---", Stack::ALL.map(|_| "---".into())),
    ];
    for (number, (name, scenario, figures)) in rows.iter().enumerate() {
        eprintln!("[{:2}/{}] {name}", number + 1, rows.len());
        let mut cells = Vec::new();
        for stack in Stack::ALL {
            cells.push(figures(&stack.run(scenario, seed)?));
        }
        table.push(line(name, cells));
    }
    println!("\n{}\n", table.join("\n"));
    println!("%  the calls made during the trouble that succeeded");
    println!("×  the load: attempts that reached the backend, for each of those calls");
    println!("s  from the end of the trouble until 99% of calls succeed for good");
    println!("rejected  the calls that failed with no attempt sent");
    println!("shut out  from the end of the trouble until the last of those");

    batches::print_table(seed)?;
    fleets::print_table(seed)?;
    println!("\n×  the time, against the shortest possible\n%  the 429s past the first wave");

    charts::overload(&out.join("metastable.svg"), seed)?;
    charts::jitter(&out.join("jitter.svg"), seed)?;
    eprintln!("wrote metastable.svg and jitter.svg to {}", out.display());
    Ok(())
}

fn line(name: &str, cells: impl IntoIterator<Item = String>) -> String {
    cells.into_iter().fold(format!("| {name:40} |"), |line, cell| format!("{line} {cell:>17} |"))
}
