//! Joining a real API server over TLS, where the clocks can be set.

use std::time::Duration;

use coracle_ambient::Random;
use coracle_apiserver::{ApiServer, Cluster, Config, JOINING_NODES};
use coracle_client::ListOptions;
use coracle_tls::Identity;
use jiff::SignedDuration;
use tokio::net::TcpListener;
use tokio::time;

use super::*;
use crate::cli::Up;
use crate::credentials::Credentials;

fn data_dir(folder: &tempfile::TempDir, name: &str) -> DataDir {
    let mut data = DataDir::inspect(Layout(folder.path().join(name))).unwrap();
    data.create().unwrap();
    data
}

/// A server on `clock`, and the flags with a token for it.
async fn serve(data: &Layout, clock: Clock) -> (Server, TokenFlags, JoinSet<()>) {
    let credentials = Credentials::load_or_create(data, true, clock, watch::channel(Ipv4Addr::LOCALHOST).1).unwrap();
    let terms = Terms::new(&Up::of(""), &Settings::resolve(None, &Up::of(""), "host".into()).unwrap()).to_json();
    let authority = credentials.authority.clone();
    let token = JoinToken::generate(authority.root()).unwrap();
    let cluster = Some(Cluster { authority, files: Box::new(|| Ok(Files::new())), terms, names: Vec::new() });
    let config = Config { cluster, ..Config::standalone(clock, Random::seeded(1)).unwrap() };
    let (api, mut tasks) = ApiServer::start(config, coracle_store::Memory::open()).await.unwrap();
    let admin = coracle_client::Config::in_memory(api.acting_as(Identity::new("admin", &[Identity::MASTERS])));
    let secret = crate::token::secret(&token, JOINING_NODES, clock.now() + SignedDuration::from_hours(1)).unwrap();
    Clientset::new(admin).unwrap().core_v1().secrets("kube-system").create(&secret).await.unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server { host: "127.0.0.1".into(), port: listener.local_addr().unwrap().port() };
    tasks.spawn(api.serve(listener, credentials.api_server(Vec::new()).unwrap()));
    (server, Up::of(&format!("--etcd http://e:1 --join https://s --token {}", token.reveal())).token, tasks)
}

#[tokio::test]
async fn a_skewed_clock_is_refused_by_name() {
    let (folder, now) = (tempfile::tempdir().unwrap(), Clock::system().now());
    let (server, token, _tasks) = serve(&data_dir(&folder, "server"), Clock::system()).await;
    for (hours, phrase) in [(-3, "minutes behind the server's"), (3, "minutes ahead of the server's")] {
        let clock = Clock::starting_at(now + SignedDuration::from_hours(hours));
        let refused = Membership::obtain(&mut data_dir(&folder, "node"), Some(&server), &token, "n", clock).await;
        assert!(refused.err().unwrap().to_string().contains(phrase));
    }
}

#[tokio::test]
async fn a_node_renews_its_certificates_while_it_runs_and_needs_no_token_again() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::starting_at(Clock::system().now()));
    let (server, token, _tasks) = serve(&data_dir(&folder, "server"), Clock::system()).await;
    let mut data = data_dir(&folder, "node");
    let joined = Membership::obtain(&mut data, Some(&server), &token, "n", clock).await.unwrap();
    let (moves, address) = watch::channel(Ipv4Addr::LOCALHOST);
    let Connected { membership, uplink, tasks: _running, .. } = connect(joined, &data, address, clock).await.unwrap();
    let (unmoved, mut changes) = (membership.borrow().certificates.clone(), membership.subscribe());
    moves.send_replace(Ipv4Addr::new(192, 0, 2, 1));
    let first = changes.wait_for(|own| own.certificates != unmoved).await.unwrap().certificates.clone();
    uplink.caught_up(&membership).await;

    tokio::task::yield_now().await;
    time::pause();
    time::advance(Duration::from_secs(300 * 86_400)).await;
    time::resume();
    let renewed = changes.wait_for(|own| own.certificates != first).await.unwrap().certificates.clone();
    uplink.caught_up(&membership).await;
    let agent = Clientset::new(uplink.config(Caller::Agent)).unwrap();
    assert_eq!(agent.core_v1().nodes().list(&ListOptions::default()).await.unwrap().items.len(), 1);
    let next_start = Membership::obtain(&mut data, None, &Up::of("").token, "n", clock).await.unwrap();
    assert!(next_start.certificates == renewed);
}
