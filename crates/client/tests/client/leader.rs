use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use coracle_client::{Clientset, Config, Error, LeaderElection, Random};
use futures::FutureExt;
use serde_json::json;
use tokio::time::Instant;

use crate::fake::Fake;
use crate::{Seen, pass};

fn candidate(config: Config, name: &str) -> LeaderElection {
    LeaderElection::new(&Clientset::new(config).unwrap(), "default", "lock").identity(name)
}

#[tokio::test(start_paused = true)]
async fn the_next_leads_as_soon_as_the_first_is_done_whatever_the_rate_limit() {
    let (fake, since) = (Fake::new(1), Instant::now());
    let [first, second] = ["first", "second"].map(|name| candidate(fake.config().rate_limit(0.001, 1), name));
    let (first, second) = tokio::join!(biased; first.run(pass(100.0)), second.run(async { since.elapsed().as_secs() }));
    first.unwrap();
    assert!((100..103).contains(&second.unwrap()));
    assert_eq!(fake.objects("leases")["lock"]["spec"]["leaseTransitions"], 1);
}

#[tokio::test(start_paused = true)]
async fn the_work_stops_when_the_lease_is_taken_or_cannot_be_renewed() {
    let take = |fake: &Fake| {
        drop(fake.put("leases", json!({"metadata": {"name": "lock"}, "spec": {"holderIdentity": "thief"}})))
    };
    let cut_off = |fake: &Fake| fake.edit(|state| state.down = true);
    for (mishap, stops_at) in [(take as fn(&Fake), 6), (cut_off, 14)] {
        let (fake, since) = (Fake::new(1), Instant::now());
        let work = pass(5.0).then(|()| {
            mishap(&fake);
            std::future::pending::<()>()
        });
        assert!(matches!(candidate(fake.config(), "leader").run(work).await, Err(Error::LeaseLost(_))));
        assert_eq!(since.elapsed().as_secs(), stops_at);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_and_impossible_durations_are_errors() {
    let fake = Fake::new(1);
    let [short, long] = [1, 2].map(Duration::from_secs);
    let backwards = candidate(fake.config(), "a").durations(short, long, short);
    assert!(matches!(backwards.run(async {}).await, Err(Error::Config(_))));
    fake.edit(|state| state.forbidden = true);
    assert!(candidate(fake.config(), "a").run(async {}).await.unwrap_err().is_forbidden());
}

#[tokio::test(start_paused = true)]
async fn through_faults_two_never_lead_at_once() {
    struct Throne(Arc<AtomicBool>);
    impl Drop for Throne {
        fn drop(&mut self) {
            self.0.store(false, SeqCst);
        }
    }
    for seed in 0..10 {
        let (fake, random, occupied, reigns) =
            (Fake::new(seed), Random::seeded(seed), Arc::<AtomicBool>::default(), Seen::new());
        let campaign = async |name| loop {
            let reign = async {
                assert!(!occupied.swap(true, SeqCst), "seed {seed}");
                let _throne = Throne(occupied.clone());
                reigns.push(name);
                pass(random.fraction() * 60.0).await;
            };
            drop(candidate(fake.config(), name).run(reign).await);
            pass(3.0).await;
        };
        let weather = async {
            for _ in 0..20 {
                fake.edit(|state| state.faults = random.fraction() * 0.8);
                pass(15.0).await;
            }
        };
        tokio::select! {
            biased;
            () = weather => assert!(reigns.take().len() > 2, "seed {seed}"),
            _ = futures::future::join_all(["a", "b", "c"].map(&campaign)) => {}
        }
    }
}
