//! `coracle up`: check everything, and then start everything.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use coracle_ambient::{Clock, Random};
use coracle_apiserver::{ApiServer, Cluster, Files};
use coracle_client::Clientset;
use coracle_store::Store;
use futures::future::{FutureExt, OptionFuture};
use tokio::net::TcpListener;

use crate::cli::{ROOTS_DATA, Up};
use crate::credentials::{self, Credentials};
use crate::data_dir::{DataDir, ENCRYPTION_KEYS, Layout, SETTINGS};
use crate::database::Outdated;
use crate::foreground::Running;
use crate::kubeconfig::Kubeconfig;
use crate::parts::{Api, Optional, Part, Wiring, controllers, network, node, scheduler, simulated};
use crate::settings::Settings;
use crate::terms::Terms;
use crate::{address, database, files, join, snapshot};

const MOVE: &str = "to move it, run `coracle snapshot save FILE` and `coracle snapshot restore FILE --etcd URL,...`";
/// What else a user could do if the API server's port is taken, or the node's.
pub const OTHER_PORT: &str = "choose another with --port";
pub const NO_NODE: &str = "run without a node, with --no-node";

/// What Coracle needs of this machine. Claiming it changes nothing, so a bad start leaves no trace.
struct Host {
    settings: Settings,
    /// What a further server has been given at its first start.
    given: Option<Files>,
    kubeconfig: Kubeconfig,
    listener: TcpListener,
    node: Option<node::Claim>,
}

impl Host {
    async fn claim(flags: &Up, data: &Layout) -> Result<Self> {
        let machine = &flags.machine;
        if !flags.no_node {
            node::preflight(machine)?;
        }
        data.ensure_no_other_node()?;
        let resolve = |recorded| Settings::resolve(recorded, flags, coracle_node::host_name());
        let recorded = Settings::read(&data.settings())?;
        let is_in_sqlite = data.has_cluster() && recorded.as_ref().is_none_or(|recorded| recorded.etcd.is_none());
        ensure!(!is_in_sqlite || flags.etcd.members.is_empty(), "this cluster is in SQLite; {MOVE}");
        let has_token = flags.join.is_none() && flags.token.read()?.is_some();
        ensure!(!has_token, "a token needs --join URL; to make this machine a node alone, use `coracle join`");
        let (mut settings, mut given) = (resolve(recorded)?, None);
        if let Some(server) = flags.join.as_ref().filter(|_| !data.has_cluster()) {
            let files = given.insert(join::fetch_keys(server, &flags.token, settings.node_name.as_deref()).await?);
            let theirs = Settings::parse(files.get(SETTINGS).map_or("", |text| text))?;
            ensure!(theirs.etcd.is_some(), "the cluster at {server} is in SQLite, which servers cannot share; {MOVE}");
            settings = resolve(Some(theirs.of_cluster()))?;
        }
        settings.etcd.iter().try_for_each(|etcd| etcd.locate().map(drop))?;
        if !flags.no_node {
            network::check(&Terms::new(flags, &settings))?;
            coracle_network::preflight()?;
        }
        flags.simulated.check(&Terms::new(flags, &settings))?;
        let kubeconfig = Kubeconfig::inspect(flags.kubeconfig.as_ref().unwrap_or(&data.default_kubeconfig()))?;
        check_audit_log(flags)?;
        let listener = address::listen(machine.bind_address, flags.port, OTHER_PORT)?;
        let node = match settings.node_name.clone().filter(|_| !flags.no_node) {
            Some(name) => Some(node::Claim::new(machine, name, NO_NODE)?),
            None => None,
        };
        Ok(Self { settings, given, kubeconfig, listener, node })
    }
}

/// Returns when a pod can be created in `default`, and the node, if there is one, can run it.
pub async fn start(flags: &Up, data: &mut DataDir) -> Result<Running> {
    let Host { settings, given, kubeconfig, listener, node } = Host::claim(flags, data).await?;
    let (clock, terms) = (Clock::system(), Terms::new(flags, &settings));
    snapshot::automatic::before_migration(data, clock).await?;
    data.create()?;
    data.raise_format()?;
    data.announce(Some(&kubeconfig.path))?;
    let audit = flags.audit_log.as_deref().map(open_audit_log).transpose()?;
    let (store, outdated) = open_store(data, &settings, given.as_ref()).await?;
    let (address, following) = address::follow(&flags.machine)?;
    let credentials = Credentials::load_or_create(data, store.content.is_empty(), clock, address.clone())?;
    // containerd takes longer to start than everything else together.
    let node = node.map(|claim| claim.warm_up(&terms));

    let (listening, layout) = (listener.local_addr()?, data.clone());
    let names = names(flags, &terms, listening);
    let config = coracle_apiserver::Config {
        clock,
        random: Random::system(),
        service_range: settings.service_cidr,
        address: address.clone(),
        port: listening.port(),
        max_requests_inflight: flags.max_requests_inflight.get(),
        nodes: Some(credentials.node_client(!flags.kubelet_insecure_tls)?),
        token_key: credentials::token_key(data)?,
        audit: audit.map(|file| Box::new(file) as _),
        serves_metrics: terms.runs(Optional::Metrics),
        cluster: Some(Cluster {
            authority: credentials.authority.clone(),
            files: Box::new(move || layout.cluster_files().map_err(|error| format!("{error:#}"))),
            terms: terms.to_json(),
            names: names.clone(),
        }),
        shares_store: settings.etcd.is_some(),
        toleration_seconds: [flags.default_not_ready_toleration_seconds, flags.default_unreachable_toleration_seconds],
    };
    let candidate =
        config.shares_store.then(|| format!("{}_{}:{}", coracle_node::host_name(), *address.borrow(), config.port));
    let (server, mut serving) = ApiServer::start(config, store).await.map_err(|error| match error.is_damage() {
        true => anyhow::anyhow!("{error}; {}", database::way_to_restore(data)),
        false => error.into(),
    })?;
    let url = local_url(listening);
    let greeting = greeting(&url, &kubeconfig.path, data, crate::merge::sudo_caller().is_some());
    serving.spawn(server.serve(listener, credentials.api_server(names)?));
    serving.spawn(kubeconfig.keep_fresh(url, credentials.authority.clone(), clock)?);
    serving.spawn(snapshot::automatic::daily(data.clone(), server.clone(), clock));

    let simulator = simulated::client(&server)?;
    let api = Api::new(candidate, move |user| coracle_client::Config::in_memory(server.for_component(user)))?;
    let wiring = Wiring { api, is_server: true, machine: flags.machine.clone(), terms, address };
    let (components, node) = start_components(flags, &wiring, &credentials, simulator, node).await?;
    let parts = [("API server", serving), following].into_iter().chain(components).collect();
    Ok(Running { greeting, parts, node, outdated })
}

/// The settings and the keys that were `given` are kept only once the store has opened with them.
async fn open_store(data: &Layout, settings: &Settings, given: Option<&Files>) -> Result<(Store, Option<Outdated>)> {
    let keyring = || match given.and_then(|files| files.get(ENCRYPTION_KEYS)) {
        Some(text) => credentials::keyring_of(data.encryption_keys(), text),
        None => credentials::keyring(data.encryption_keys()),
    };
    let is_new = !data.has_cluster() && given.is_none();
    let (store, outdated) = database::open(data, settings.etcd.as_ref(), keyring, is_new).await?;
    settings.record(&data.settings())?;
    given.into_iter().try_for_each(|files| files::write_keys(&data.server(), files))?;
    Ok((store, outdated))
}

/// Everything beside the API server. `simulator` is the client of the simulated nodes.
async fn start_components(
    flags: &Up,
    wiring: &Wiring,
    credentials: &Credentials,
    simulator: Clientset,
    node: Option<node::Warming>,
) -> Result<(Vec<Part>, Option<node::Running>)> {
    let Wiring { api, terms, .. } = wiring;
    let config = coracle_controllers::Config {
        root_ca: credentials.root().into(),
        signer: Some(credentials.authority.clone()),
        pod_cidr: terms.pod_cidr,
        node_grace: terms.grace,
    };
    let controllers = OptionFuture::from(terms.runs(Optional::Controllers).then(|| controllers::start(api, config)));
    let scheduler = OptionFuture::from(terms.runs(Optional::Scheduler).then(|| scheduler::start(api)));
    let simulated = simulated::start(&flags.simulated, simulator, api, terms.grace, node.is_some()).await?;
    let on_the_node = async {
        let Some(node) = node else { return Ok(None) };
        let tls = credentials.node(node.name())?;
        node::start(wiring, node, tls).await.map(Some)
    };
    let (controllers, scheduler) = (controllers.map(Option::transpose), scheduler.map(Option::transpose));
    let (controllers, scheduler, node) = tokio::try_join!(biased; controllers, scheduler, on_the_node)?;
    let (node, beside_it) = node.unzip();
    let parts = controllers.into_iter().chain(scheduler).chain(simulated).chain(beside_it.into_iter().flatten());
    Ok((parts.collect(), node))
}

/// Only its owner can read the kubeconfig, and under sudo that is not the user who reads this.
fn greeting(url: &str, kubeconfig: &Path, data: &Layout, is_under_sudo: bool) -> String {
    if !is_under_sudo {
        return format!("at {url}; export KUBECONFIG={}", kubeconfig.display());
    }
    let flag = if data.0 == Path::new(ROOTS_DATA) { String::new() } else { format!(" --data-dir {:?}", data.0) };
    format!("at {url}; `sudo coracle kubeconfig{flag}` adds it to your kubeconfig")
}

/// Those of the server's names and addresses that not every cluster's has, and that do not change.
fn names(flags: &Up, terms: &Terms, listening: SocketAddr) -> Vec<String> {
    let own = [coracle_node::host_name(), format!("kubernetes.default.svc.{}", terms.cluster_domain)];
    let addresses = terms.service_cidr.hosts().take(1).map(Into::into).chain([listening.ip()]);
    let addresses = addresses.filter(|address| !address.is_unspecified()).map(|address| address.to_string());
    own.into_iter().chain(addresses).chain(flags.tls_san.clone()).collect()
}

/// Where programs on this host reach the server.
fn local_url(mut listening: SocketAddr) -> String {
    if listening.ip().is_unspecified() {
        listening.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("https://{listening}")
}

pub fn check_audit_log(flags: &Up) -> Result<()> {
    let Some(file) = &flags.audit_log else { return Ok(()) };
    ensure!(!file.is_dir(), "--audit-log {file:?} is a directory; name a file in it");
    let folder = std::path::absolute(file)?.parent().map(Path::to_owned).unwrap_or_default();
    files::check_writable(&folder).with_context(|| format!("cannot write the audit log {file:?}"))
}

fn open_audit_log(file: &Path) -> Result<File> {
    let open = || {
        file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        File::options().append(true).create(true).mode(0o600).open(file)
    };
    open().with_context(|| format!("cannot open the audit log {file:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hint_under_sudo_names_this_clusters_directory() {
        let hint = |folder: &str| greeting("URL", Path::new("/k"), &Layout(folder.into()), true);
        assert!(hint(ROOTS_DATA).contains("`sudo coracle kubeconfig`"));
        assert!(hint("/srv/my cluster").contains(r#"`sudo coracle kubeconfig --data-dir "/srv/my cluster"`"#));
    }
}
