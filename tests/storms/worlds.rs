//! The presets in random worlds, and that each oracle can fail.

use std::{collections::BTreeSet, future::pending};

use http::{Request, Response};
use support::*;
use tower::{BoxError, Layer, ServiceExt, layer::layer_fn, service_fn};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, DeadlineLayer, Member, RetryLayer, http::Http, presets,
};
use tower_keel_sim::{
    Worlds,
    world::{Oracle, Server},
};

const SEEDS: std::ops::Range<u64> = 0..300;

fn members(servers: Vec<Server>) -> impl Iterator<Item = Member<Server>> {
    servers
        .into_iter()
        .map(|server| Member::new(server.name(), server.clone()).priority(server.priority()))
}

/// Only the `known` seeds show harm. docs/storms.md has their kinds.
fn harms_only(known: &[u64], worlds: Worlds<'_>) {
    let survey = worlds.run(SEEDS);
    let new = survey.harms().iter().filter(|harm| !known.contains(&harm.seed()));
    let new: Vec<_> = new.map(|harm| worlds.explain(harm)).collect();
    assert!(new.is_empty(), "{}\n{survey}", new.join("\n"));
}

#[test]
fn the_client_preset() {
    harms_only(&[130], Worlds::new(presets::client));
}

#[test]
fn the_client_preset_in_front_of_the_server_preset() {
    harms_only(&[], Worlds::guarded(presets::client, presets::server));
}

#[test]
fn the_llm_preset() {
    harms_only(&[113, 130], Worlds::new(presets::llm).for_llm_apis());
}

#[test]
fn the_llm_preset_in_worlds_that_are_rare() {
    let worlds = Worlds::new(presets::llm).for_llm_apis();
    for (world, seeds) in [
        ("two keys share a limit", &[1093, 1826, 4169][..]),
        ("a limit, and headers that tell of another", &[4837]),
        (
            "a third of the attempts get a 429 by chance, and callers give up",
            &[771, 2845, 2871, 5321],
        ),
        ("a 429 is slow to come back", &[271, 5228]),
    ] {
        let survey = worlds.run(seeds.iter().copied());
        assert!(survey.harms().is_empty(), "{world}: {:?}", survey.harms());
    }
}

#[test]
fn the_client_preset_as_a_failover() {
    harms_only(&[266], Worlds::failover(|it| presets::client().failover(members(it)).unwrap()));
}

#[test]
fn callers_who_leave_just_before_a_fallbacks_answer_cost_no_other_its_move() {
    let worlds = Worlds::failover(|it| presets::client().failover(members(it)).unwrap());
    let survey = worlds.run([3_006_024]);
    assert!(survey.harms().is_empty(), "{:?}", survey.harms());
}

#[test]
fn the_llm_preset_as_a_failover() {
    harms_only(
        &[56],
        Worlds::failover(|it| presets::llm().failover(members(it)).unwrap()).for_llm_apis(),
    );
}

#[test]
fn a_servers_breaker_beneath_or_above_its_callers_deadlines() {
    let http = || Http::server().deadline_header("x-time-left-ms".parse().unwrap());
    let layers = || {
        (CircuitBreakerLayer::new(http()), DeadlineLayer::new(http(), secs(3600)).honor_caller())
    };
    for worlds in [Worlds::new(layers), Worlds::new(|| (layers().1, layers().0))] {
        // With no retry, a call that is rejected is lost, so only the bystanders are promised anything.
        let survey = worlds.run(SEEDS);
        // In that world a rare caller shares its route with more failing credentials than a circuit tells apart.
        let mut harms = survey.harms().iter().filter(|harm| harm.seed() != 143);
        let harm = harms.find(|harm| harm.oracle() == Oracle::NoBystanderWaits);
        assert!(harm.is_none(), "{}", worlds.explain(harm.unwrap()));
    }
}

#[test]
fn each_oracle_catches_a_naive_stack() {
    let retry = || RetryLayer::new(Http::client().repeat_any_method());
    let classic = || {
        CircuitBreakerLayer::new(Http::client())
            .breaker(CircuitBreaker::classic(5, secs(30), 3).unwrap())
    };
    let stuck = |server: Server| {
        service_fn(move |request: Request<String>| {
            let answer = server.clone().oneshot(request);
            async {
                Ok::<Response<String>, BoxError>(if let Ok(it) = answer.await {
                    it
                } else {
                    pending().await
                })
            }
        })
    };
    let first_member_only = |servers: Vec<Server>| retry().layer(servers[0].clone());
    for (worlds, oracles) in [
        (
            Worlds::new(retry).for_llm_apis(),
            &[Oracle::NeverTwice, Oracle::BatchIsKept, Oracle::LoadIsBounded][..],
        ),
        (Worlds::new(classic), &[Oracle::NoClassLoses, Oracle::NoBystanderWaits]),
        (Worlds::new(|| layer_fn(stuck)), &[Oracle::EveryCallEnds]),
        (Worlds::failover(first_member_only), &[Oracle::HealthyMemberServes]),
    ] {
        let failed: BTreeSet<_> =
            worlds.run(0..60).harms().iter().map(|harm| harm.oracle()).collect();
        assert!(oracles.iter().all(|oracle| failed.contains(oracle)), "{oracles:?}: {failed:?}");
    }
}

#[test]
fn a_harm_is_the_same_each_time_and_is_explained_in_a_few_lines() {
    let worlds = Worlds::new(|| RetryLayer::new(Http::client().repeat_any_method()));
    let (survey, again) = (worlds.run(0..60), worlds.run(0..60));
    assert_eq!(format!("{survey} {:?}", survey.harms()), format!("{again} {:?}", again.harms()));

    let harm = survey.harms().iter().find(|harm| harm.oracle() == Oracle::NeverTwice).unwrap();
    let lines = worlds.explain(harm);
    let count = |word| lines.matches(word).count();
    assert!(
        lines.contains("Write")
            && [count("class "), count("traffic: "), count("trouble: ")] == [1; 3],
        "{lines}"
    );
}
