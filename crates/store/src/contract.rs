//! What [`Backend`] promises, checked on every backend.
//!
//! etcd is among them if `CORACLE_TEST_ETCD` names one, as it does in `scripts/test`. Each test then empties it, so they
//! must run one at a time.

use std::collections::BTreeMap;

use futures::future::join_all;
use proptest::prelude::*;

use crate::{Action, Change, Error, Etcd, EtcdLocation, Keyring, Memory, Record, Revision, Sqlite, Store};

fn put(key: &str, expected: Option<Revision>, value: &str) -> Change {
    Change { key: key.into(), expected, action: Action::Put(value.to_owned().into()) }
}

fn sqlite(path: &std::path::Path) -> Result<Store, Error> {
    Sqlite::create(path)?;
    Sqlite::open(path, Keyring::beside(path), None)
}

fn etcd() -> Option<Etcd> {
    let members = vec![std::env::var("CORACLE_TEST_ETCD").ok()?.parse().unwrap()];
    let keys = Keyring::new("secrets/", &format!("{}=", "A".repeat(43)), Box::new(|_| Ok(()))).unwrap();
    Some(Etcd::at(EtcdLocation { members, tls: None }, keys))
}

async fn open(etcd: Etcd) -> (Store, tokio::task::JoinHandle<Error>) {
    let (store, work) = etcd.open().await.unwrap();
    (store, tokio::spawn(work))
}

fn on_every_backend(check: impl AsyncFn(Store)) {
    let directory = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(check(Memory::open()));
    runtime.block_on(check(sqlite(&directory.path().join("db")).unwrap()));
    runtime.block_on(async {
        if let Some(mut etcd) = etcd() {
            etcd.restore(&[], 0).await.unwrap();
            check(open(etcd).await.0).await;
        }
    });
}

async fn read_until(store: &mut Store, revision: Revision) -> Vec<Record> {
    let mut records = Vec::new();
    while store.revision < revision {
        records.extend(store.feed.recv().await.unwrap());
        store.revision = records.last().map_or(store.revision, |last| last.revision);
    }
    records
}

#[test]
fn a_commit_with_one_stale_key_changes_nothing() {
    on_every_backend(async |store| {
        let first = store.backend.commit(vec![put("a", None, "1")]).await.unwrap();
        let refused = store.backend.commit(vec![put("b", None, "2"), put("a", None, "2")]).await;
        assert_eq!(refused, Err(Error::Conflict { key: "a".into() }));
        assert_eq!(store.backend.revision().await, Ok(first));
        assert!(store.backend.commit(vec![put("b", None, "2"), put("a", Some(first), "2")]).await.unwrap() > first);
    });
}

#[test]
fn a_kept_key_guards_the_commit_and_is_not_written() {
    on_every_backend(async |mut store| {
        let guard = |expected| Change { key: "guard".into(), expected, action: Action::Keep };
        let first = store.backend.commit(vec![put("guard", None, "1")]).await.unwrap();
        assert!(store.backend.commit(vec![guard(None), put("a", None, "2")]).await.is_err());
        let second = store.backend.commit(vec![guard(Some(first)), put("a", None, "2")]).await.unwrap();
        let written: Vec<_> = read_until(&mut store, second).await.into_iter().map(|record| record.key).collect();
        assert_eq!(written, ["guard", "a"]);
    });
}

#[test]
fn of_racing_writers_to_one_key_exactly_one_wins() {
    on_every_backend(async |mut store| {
        let outcomes = join_all((0..50).map(|n| store.backend.commit(vec![put("a", None, &n.to_string())]))).await;
        let winners: Vec<_> = outcomes.iter().enumerate().filter_map(|(n, won)| Some((n, won.clone().ok()?))).collect();
        let [(winner, revision)] = winners[..] else { panic!("{winners:?}") };
        let value = Some(winner.to_string().into());
        assert_eq!(read_until(&mut store, revision).await, [Record { key: "a".into(), revision, value }]);
    });
}

#[test]
fn each_change_of_a_commit_has_a_revision_of_its_own_by_which_it_can_be_replaced() {
    on_every_backend(async |mut store| {
        let first = store.backend.commit(vec![put("a", None, "1")]).await.unwrap();
        let delete = Change { key: "a".into(), expected: Some(first), action: Action::Delete };
        let last = store.backend.commit(vec![put("b", None, "2"), delete, put("c", None, "3")]).await.unwrap();
        let records = read_until(&mut store, last).await;
        assert_eq!(Vec::from_iter(records.iter().map(|record| &record.key)), ["a", "b", "a", "c"]);
        assert!(records.is_sorted_by(|a, b| a.revision < b.revision) && records[3].revision == last);
        store.backend.commit(vec![put("b", Some(records[1].revision), "4")]).await.unwrap();
    });
}

#[tokio::test]
#[ignore = "needs an etcd"]
async fn one_servers_rotation_reaches_the_other_and_a_restore_outdates_both() {
    let record = |n: usize| Record { key: format!("secrets/{n}"), revision: 1, value: Some(vec![7; 9000].into()) };
    etcd().unwrap().restore(&Vec::from_iter((0..600).map(record)), 1 << 40).await.unwrap();
    let ((one, _), (mut other, outdated)) = (open(etcd().unwrap()).await, open(etcd().unwrap()).await);
    assert!(one.content.len() == 600 && one.content.is_sorted_by(|a, b| a.revision < b.revision));
    assert!(one.content[0].revision > 1 << 40);

    let Store { backend, mut feed, .. } = one;
    tokio::spawn(async move { while feed.recv().await.is_some() {} });
    let resealed = async { while other.feed.recv().await.unwrap().last().is_none_or(|it| it.key != "secrets/99") {} };
    tokio::join!(backend.rotate_key(), resealed).0.unwrap();
    let revision = other.backend.commit(vec![put("secrets/new", None, "word")]).await.unwrap();
    let content = backend.read().await.unwrap();
    assert_eq!((content.revision, content.records.len()), (revision, 601));
    assert_eq!(content.records[600].value.as_deref(), Some(&b"word"[..]));

    etcd().unwrap().restore(&[], 0).await.unwrap();
    assert!(matches!(outdated.await.unwrap(), Error::Outdated(_)));
    assert!(backend.commit(vec![put("a", None, "1")]).await.is_err());
    assert!(etcd().unwrap().read().await.unwrap().revision > revision);
}

#[tokio::test]
async fn sqlite_reopens_with_its_content_and_never_repeats_a_revision() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("db");
    let Store { backend, mut feed, .. } = sqlite(&path).unwrap();
    let kept = backend.commit(vec![put("kept", None, "1")]).await.unwrap();
    let doomed = backend.commit(vec![put("doomed", None, "2")]).await.unwrap();
    let last = backend
        .commit(vec![Change { key: "doomed".into(), expected: Some(doomed), action: Action::Delete }])
        .await
        .unwrap();
    drop(backend);
    while feed.recv().await.is_some() {}

    let store = sqlite(&path).unwrap();
    assert_eq!(store.content, [Record { key: "kept".into(), revision: kept, value: Some("1".into()) }]);
    assert_eq!(store.revision, last);
    assert!(store.backend.commit(vec![put("kept", Some(kept), "3")]).await.unwrap() > last);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn commits_and_the_feed_agree_with_a_plain_map(steps in prop::collection::vec(("[a-c]", any::<(bool, bool)>()), 1..40)) {
        on_every_backend(async |mut store| {
            let mut model = BTreeMap::new();
            for (key, (stale, deletes)) in &steps {
                let current = model.get(key).copied();
                let expected = if *stale { Some(Revision::MAX) } else { current };
                let value = (!deletes || current.is_none()).then(|| key.clone().into());
                let action = value.clone().map_or(Action::Delete, Action::Put);
                let outcome = store.backend.commit(vec![Change { key: key.clone(), expected, action }]).await;
                if *stale {
                    assert_eq!(outcome, Err(Error::Conflict { key: key.clone() }));
                    continue;
                }
                let revision = outcome.unwrap();
                assert_eq!(store.backend.revision().await, Ok(revision));
                match value {
                    Some(_) => model.insert(key.clone(), revision),
                    None => model.remove(key),
                };
                assert_eq!(read_until(&mut store, revision).await, [Record { key: key.clone(), revision, value }]);
            }
        });
    }
}
