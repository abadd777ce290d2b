//! Looks for harm that the presets do in random worlds, and prints a table by trouble for each.
//!
//! ```text
//! cargo run --release --example worlds -- 1000
//! ```

use std::thread;

use clap::{Parser, ValueEnum};
use tower_keel::{Member, presets};
use tower_keel_sim::{Worlds, world::Server};

/// Runs the presets through random worlds, beside a bare client.
#[derive(Parser)]
#[command(name = "worlds")]
struct Args {
    /// How many worlds
    #[arg(default_value_t = 1000)]
    count: u32,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only this stack
    #[arg(long)]
    stack: Option<Stack>,
    /// How many harms to explain for each stack
    #[arg(long, default_value_t = 2)]
    explain: usize,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Stack {
    Client,
    Llm,
    ClientFailover,
    LlmFailover,
    /// The client preset, calling a server behind the server preset
    Server,
}

fn members(servers: Vec<Server>) -> impl Iterator<Item = Member<Server>> {
    servers
        .into_iter()
        .map(|server| Member::new(server.name(), server.clone()).priority(server.priority()))
}

fn report(stack: Stack, args: &Args) -> String {
    let worlds = match stack {
        Stack::Client => Worlds::new(presets::client),
        Stack::Llm => Worlds::new(presets::llm).for_llm_apis(),
        Stack::Server => Worlds::guarded(presets::client, presets::server),
        Stack::ClientFailover => {
            Worlds::failover(|it| presets::client().failover(members(it)).unwrap())
        }
        Stack::LlmFailover => {
            Worlds::failover(|it| presets::llm().failover(members(it)).unwrap()).for_llm_apis()
        }
    };
    let survey = worlds.run((args.from..=u64::MAX).take(args.count as usize));
    let explained = survey.harms().iter().take(args.explain).map(|harm| worlds.explain(harm));
    explained.fold(format!("{stack:?}\n\n{survey}\n"), |text, harm| format!("{text}\n{harm}\n"))
}

fn main() {
    let args = &Args::parse();
    let stacks = args.stack.map_or(Stack::value_variants().to_vec(), |stack| vec![stack]);
    thread::scope(|threads| {
        let runs: Vec<_> =
            stacks.into_iter().map(|stack| threads.spawn(move || report(stack, args))).collect();
        runs.into_iter()
            .for_each(|run| println!("{}", run.join().expect("the presets don't panic")));
    });
}
