//! Starts upstream Kubernetes on a throwaway host: each program as soon as what it needs is there.

mod credentials;

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use coracle_client::{Clientset, Config, RestClient};
use serde_json::Value;

use crate::requests::{NODES, PATIENCE, count, until};

pub const PROGRAMS: &[&str] =
    &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"];
pub const PAUSE_IMAGE: &str = "pause:1";
/// The programs' working directory.
const FOLDER: &str = "/var/lib/upstream";
/// The host's own.
const NODE_IP: &str = "192.168.77.10";
const ETCD: &str = "http://127.0.0.1:2379";
/// The request limits are lifted, so that they are not what is measured.
const CLIENT: &str = "--kubeconfig kubeconfig --kube-api-qps 5000 --kube-api-burst 10000";
const ALONE: &str = "--leader-elect=false --secure-port 0";

/// Returns when a pod can be created, and if there is a node, when that is Ready and its proxy has written its rules.
pub async fn start(with_node: bool) -> Result<Config> {
    fs::create_dir_all(FOLDER)?;
    if with_node {
        start_containerd()?;
    }
    let config = credentials::write()?;
    start_etcd().await?;
    spawn(&format!(
        "kube-apiserver --etcd-servers {ETCD} --advertise-address {NODE_IP} --service-cluster-ip-range 10.96.0.0/16
         --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged
         --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt
         --kubelet-client-certificate admin.crt --kubelet-client-key admin.key
         --service-account-issuer https://kubernetes.default.svc.cluster.local
         --service-account-key-file token.key --service-account-signing-key-file token.key"
    ))?;
    let clientset = Clientset::new(config.clone())?;
    // This client does not try again after a pause, which would count against upstream.
    let (client, plain) = (clientset.rest(), clientset.kube_client());
    let is_ready = async || Ok(plain.request_text(http::Request::get("/readyz").body(Vec::new())?).await.is_ok());
    until("kube-apiserver", PATIENCE, is_ready).await?;

    spawn(&format!("kube-scheduler {CLIENT} {ALONE}"))?;
    spawn(&format!(
        "kube-controller-manager {CLIENT} {ALONE} --allocate-node-cidrs --cluster-cidr 10.244.0.0/16
         --root-ca-file ca.crt --cluster-signing-cert-file ca.crt --cluster-signing-key-file ca.key
         --service-account-private-key-file token.key --flex-volume-plugin-dir {FOLDER}/flex"
    ))?;
    if with_node {
        start_node(client).await?;
    }
    until("the default ServiceAccount", PATIENCE, async || Ok(takes_pods(client).await)).await?;
    Ok(config)
}

/// Returns its URL.
pub async fn start_etcd() -> Result<&'static str> {
    fs::create_dir_all(FOLDER)?;
    spawn(&format!(
        "etcd --data-dir etcd --listen-client-urls {ETCD} --advertise-client-urls {ETCD}
         --listen-peer-urls http://127.0.0.1:2380"
    ))?;
    // Requests wait in the socket until it has elected itself.
    until("etcd", PATIENCE, async || Ok(TcpStream::connect(ETCD.trim_start_matches("http://")).is_ok())).await?;
    Ok(ETCD)
}

fn start_containerd() -> Result<()> {
    let folders = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
    let plugins = folders.iter().find(|it| Path::new(it).join("bridge").exists()).context("no CNI plugins")?;
    let settings = include_str!("containerd.toml").replace("$PLUGINS", plugins).replace("$PAUSE_IMAGE", PAUSE_IMAGE);
    write("containerd.toml", &settings)?;
    write("network.json", include_str!("network.json"))?;
    spawn("containerd --config containerd.toml")
}

async fn start_node(client: &RestClient) -> Result<()> {
    write("kubelet.yaml", include_str!("kubelet.yaml"))?;
    until("containerd", PATIENCE, async || Ok(Path::new("/run/containerd/containerd.sock").exists())).await?;
    spawn(&format!("kubelet {CLIENT} --config kubelet.yaml --node-ip {NODE_IP}"))?;
    // Without its node, the proxy would back off.
    until("the node", PATIENCE, async || Ok(count(client, NODES, |_| true).await? > 0)).await?;
    spawn(&format!(
        "kube-proxy {CLIENT} --proxy-mode nftables --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0
         --oom-score-adj 0"
    ))?;
    until("a Ready node", PATIENCE, async || has_ready_node(client).await).await?;
    let rules = || Command::new("nft").args(["list", "chain", "ip", "kube-proxy", "services"]).output();
    until("kube-proxy's rules", PATIENCE, async || Ok(rules()?.status.success())).await
}

pub async fn takes_pods(client: &RestClient) -> bool {
    client.get("/api/v1/namespaces/default/serviceaccounts/default").bytes().await.is_ok()
}

pub async fn has_ready_node(client: &RestClient) -> Result<bool> {
    let is_ready = |node: &Value| {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    Ok(count(client, NODES, is_ready).await? > 0)
}

fn write(file: &str, text: &str) -> Result<()> {
    Ok(fs::write(Path::new(FOLDER).join(file), text)?)
}

/// The words of `line` are the program and its arguments.
fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(FOLDER).stdin(Stdio::null());
    command
}

fn spawn(line: &str) -> Result<()> {
    let mut command = command(line);
    let program = command.get_program().display().to_string();
    let log = File::create(format!("/var/log/{program}.log"))?;
    command.stdout(log.try_clone()?).stderr(log).spawn().map(drop).with_context(|| format!("cannot run {program}"))
}
