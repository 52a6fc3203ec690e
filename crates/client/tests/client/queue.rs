use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_client::WorkQueue;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::pass;

#[tokio::test]
async fn a_key_waits_once_and_runs_again_if_it_was_added_while_running() {
    let queue = WorkQueue::new();
    ["a", "b", "a"].into_iter().for_each(|key| queue.add(key));
    let running = queue.next().await.unwrap();
    queue.add("a");
    queue.add("a");
    assert_eq!([*running, *queue.next().await.unwrap()], ["a", "b"]);
    assert!(queue.next().now_or_never().is_none());
    drop(running);
    assert_eq!(*queue.next().await.unwrap(), "a");
    assert!(queue.is_empty());
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_up_to_its_limit_and_a_success_resets_it() {
    let queue = WorkQueue::with_backoff(Duration::from_secs(1), Duration::from_secs(5));
    let mut waits = Vec::new();
    queue.add("failing");
    for fails in [true, true, true, true, false, true, true] {
        let since = Instant::now();
        let work = queue.next().await.unwrap();
        waits.push(since.elapsed().as_secs());
        if fails { work.retry() } else { queue.add("failing") }
    }
    assert_eq!(waits, [0, 1, 2, 4, 5, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_earliest_delay_of_a_key_counts() {
    let (queue, since) = (WorkQueue::new(), Instant::now());
    for (key, seconds) in [("never", u64::MAX), ("a", 9), ("b", 5), ("a", 3), ("a", 7)] {
        queue.add_after(key, Duration::from_secs(seconds));
    }
    for expected in [("a", 3), ("b", 5)] {
        assert_eq!((*queue.next().await.unwrap(), since.elapsed().as_secs()), expected);
    }
    pass(100.0).await;
    assert!(queue.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_workers_never_share_a_key_or_miss_its_last_addition() {
    #[derive(Default)]
    struct Books {
        running: HashSet<usize>,
        owed: HashSet<usize>,
    }
    let (queue, books) = (WorkQueue::new(), Arc::new(Mutex::new(Books::default())));
    let mut workers = tokio::task::JoinSet::new();
    for _ in 0..1000 {
        let (queue, books) = (queue.clone(), books.clone());
        workers.spawn(async move {
            while let Some(key) = queue.next().await {
                assert!(books.lock().running.insert(*key));
                books.lock().owed.remove(&key);
                tokio::task::yield_now().await;
                books.lock().running.remove(&key);
            }
        });
    }
    for number in 0..100_000 {
        books.lock().owed.insert(number % 300);
        queue.add(number % 300);
    }
    queue.shut_down();
    workers.join_all().await;
    assert!(books.lock().owed.is_empty());
}
