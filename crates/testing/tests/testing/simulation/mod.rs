//! A seeded simulation: a user makes random changes while faults strike the components, and every revision of the store
//! is checked against the [`invariants`]. When the faults end, everything must reach its [`goals`], after which
//! components that start afresh must find nothing to write.
//!
//! `CORACLE_SEEDS` picks the seeds, such as `0..10000`. With one, such as `17`, its whole history is printed.

mod goals;
mod history;
mod invariants;
mod user;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use coracle_client::{Clock, Random};
use coracle_testing::{Call, Fault, Faults, TestCluster};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::history::History;
use self::user::User;

const CHANGES: usize = 5;
/// Longer than the components' longest backoff, and a pod's default toleration of a lost node.
const PATIENCE: Duration = Duration::from_secs(1000);
/// Requests take no time on a paused clock. Two components that undo each other's writes until a delayed watch event
/// arrives would keep the clock from ever reaching that event, so after this many writes in one instant requests take a second.
const WRITES_AT_ONCE: usize = 500;

thread_local! {
    /// Each run has a thread to itself. The runtime hides the panics of its tasks.
    static PANICS: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Copy, PartialEq)]
enum Guard {
    Intact,
    /// Each write seems to have made the first revision, so the executor finds that every cache has seen it already.
    Broken,
}

/// What the components have sent, whatever became of it.
#[derive(Default)]
struct Sent {
    /// Other than of events.
    writes: Vec<String>,
    /// When the last write came, and how many came then.
    burst: Option<(Instant, usize)>,
}

fn listen(faults: &Faults, sent: &Arc<Mutex<Sent>>) {
    let sent = sent.clone();
    faults.add(move |Call { request, .. }| {
        let (sent, path) = (&mut *sent.lock().unwrap(), request.uri().path());
        if !request.method().is_safe() && !path.contains("/events") {
            sent.writes.push(format!("{} {path}", request.method()));
            let earlier = sent.burst.filter(|(at, _)| *at == Instant::now()).map_or(0, |(_, count)| count);
            sent.burst = Some((Instant::now(), earlier + 1));
        }
        let is_flood = sent.burst.is_some_and(|(at, count)| at == Instant::now() && count > WRITES_AT_ONCE);
        is_flood.then_some(Fault::Jitter(Duration::from_secs(1)))
    });
}

/// The versions of objects that the garbage collector has deleted. An attempt from a stale cache is refused, and the
/// version that it names may be one that the object's living owner has deleted since.
fn collected(faults: &Faults) -> Arc<Mutex<BTreeSet<u64>>> {
    let versions = Arc::<Mutex<BTreeSet<u64>>>::default();
    let found = versions.clone();
    faults.on_success(move |Call { user, request, .. }| {
        if request.method() == "DELETE" && user.ends_with("generic-garbage-collector") {
            let options: Value = serde_json::from_slice(request.body()).unwrap();
            found
                .lock()
                .unwrap()
                .insert(options["preconditions"]["resourceVersion"].as_str().unwrap().parse().unwrap());
        }
    });
    versions
}

/// Each run has its own mix: one fault can hide the effects of another.
fn unleash(faults: &Faults, random: &Random, guard: Guard) {
    let share = |most: f64| if random.below(3) == 0 { 0.0 } else { most * random.fraction() };
    let is_write = |call: &Call| call.is_write();
    if guard == Guard::Broken {
        let is_create = |call: &Call| call.request.method() == "POST" && call.request.uri().path().ends_with("/pods");
        faults.strike(1.0, is_create, Fault::Distort(|_| r#"{"metadata": {"resourceVersion": "1"}}"#.into()));
    }
    faults.strike(share(0.02), is_write, Fault::Crash);
    faults.strike(share(0.2), is_write, Fault::LoseReply);
    faults.strike(share(0.1), |_| true, Fault::LoseRequest);
    faults.strike(share(0.03), |call| call.is_watch(), Fault::Expire);
    faults.strike(share(0.6), |call| call.is_watch(), Fault::Jitter(Duration::from_secs(3)));
    faults.strike(share(0.3), |call| !call.is_watch(), Fault::Jitter(Duration::from_secs(1)));
}

async fn simulate(seed: u64, guard: Guard, history: &mut History) -> Result<(), String> {
    let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
    let timings = crate::story::unhurried().heartbeat(Duration::from_secs(25));
    let cluster = TestCluster::builder().seed(seed).clock(clock).nodes(0).timings(timings).start().await;
    let (random, sent, faults) = (Random::seeded(!seed), Arc::<Mutex<Sent>>::default(), cluster.faults());
    let mut user = User::arrive(&cluster, &random).await;
    history.follow(cluster.client(), clock).await;
    let collected = collected(faults);
    let observe = async |history: &mut History, pause: Duration| {
        sleep(pause).await;
        history.catch_up(&|change, state| invariants::check(change, state, &collected.lock().unwrap())).await
    };

    listen(faults, &sent);
    unleash(faults, &random, guard);
    for _ in 0..CHANGES {
        let change = user.act(&history.state).await;
        history.note(clock, change);
        let longest = [100, 3_000, 10_000, 20_000][random.below(4) as usize];
        observe(history, user.pause().max(Duration::from_millis(random.below(longest)))).await?;
    }

    faults.clear();
    listen(faults, &sent);
    user.leave(&history.state).await;
    history.note(clock, "the faults end".to_owned());
    let (mut waited, mut pause) = (Duration::ZERO, Duration::from_secs(4));
    loop {
        observe(history, pause).await?;
        let is_quiet = std::mem::take(&mut sent.lock().unwrap().writes).is_empty();
        match goals::check(&history.state) {
            Ok(()) if is_quiet => break,
            Ok(()) if waited > PATIENCE => return Err("the components never stop writing".to_owned()),
            Err(unmet) if waited > PATIENCE => return Err(format!("it does not converge: {unmet}")),
            _ => waited += pause,
        }
        pause = pause.max(waited / 4);
    }

    history.note(clock, "the components restart".to_owned());
    faults.crash();
    observe(history, Duration::from_secs(3)).await?;
    let writes = &mut sent.lock().unwrap().writes;
    // Only by asking does a set learn that its quota is still used up.
    if history.state.everything().any(|set| set.holds("ReplicaFailure")) {
        writes.retain(|write| *write != format!("POST {}", user::path("Pod")));
    }
    if writes.is_empty() { Ok(()) } else { Err(format!("one more pass still writes: {writes:?}")) }
}

/// The history of a run, and why it failed if it did.
fn run(seed: u64, guard: Guard) -> (Vec<String>, Result<(), String>) {
    static COUNT_PANICS: Once = Once::new();
    COUNT_PANICS.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            report(panic);
        }));
    });
    PANICS.set(0);
    let outcome = catch_unwind(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let mut history = History::default();
        let outcome = runtime.block_on(simulate(seed, guard, &mut history));
        (history.lines, outcome)
    });
    let (lines, outcome) = outcome.unwrap_or((Vec::new(), Ok(())));
    (lines, if PANICS.get() == 0 { outcome } else { Err("something panicked".to_owned()) })
}

fn chosen_seeds() -> Range<u64> {
    let text = std::env::var("CORACLE_SEEDS").unwrap_or_else(|_| "0..200".to_owned());
    let number = |text: &str| text.parse().expect("CORACLE_SEEDS must be a number, or a range such as 0..10000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn every_seed_keeps_the_invariants_and_converges() {
    let seeds = chosen_seeds();
    let (next, failures) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| seeds.contains(seed)) {
            let (history, outcome) = run(seed, Guard::Intact);
            if seeds.end - seeds.start == 1 {
                println!("{}", history.join("\n"));
            }
            failures.lock().unwrap().extend(outcome.err().map(|why| format!("CORACLE_SEEDS={seed}: {why}")));
        }
    };
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{} seeds fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn components_that_disagree_while_a_watch_is_delayed_agree_once_it_arrives() {
    // A DaemonSet's revision against the collector, and a pod's readiness between its node and the node controller.
    for seed in [428, 3828] {
        assert_eq!(run(seed, Guard::Intact).1, Ok(()));
    }
}

#[test]
fn without_the_stale_cache_guard_a_seed_fails_and_replays_exactly() {
    let overshoots = |seed: &u64| run(*seed, Guard::Broken).1.is_err_and(|why| why.contains("more pods than"));
    let seed = (0..50).find(overshoots).expect("no seed notices that the guard is broken");
    assert_eq!(run(seed, Guard::Broken), run(seed, Guard::Broken));
    assert_eq!(run(seed, Guard::Intact).1, Ok(()));
}
