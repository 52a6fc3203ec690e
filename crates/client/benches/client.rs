//! Measures the work queue, and an informer beside `kube`'s reflector.
//!
//! The second part runs if `CORACLE_TEST_KUBECONFIG` names a throwaway cluster, where it leaves 5,000 pods
//! that no scheduler takes. Each cache is measured in a process of its own, on Linux.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use coracle_client::{Clientset, Config, InformerFactory, Key, ListOptions, Patch, WorkQueue};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use serde_json::{from_value, json};

const PODS: usize = 5000;
const KEYS: usize = 1_000_000;
const ROUNDS: usize = 5;
const NAMESPACE: &str = "client-benchmark";
const CONTENDERS: [&str; 5] = [
    "informer",
    "informer, with managedFields",
    "reflector",
    "reflector, streamed list",
    "reflector, no managedFields",
];

#[tokio::main]
async fn main() -> Result<()> {
    let kubeconfig = std::env::var("CORACLE_TEST_KUBECONFIG").ok();
    if let (Some(kubeconfig), Ok(contender)) = (&kubeconfig, std::env::var("CONTENDER")) {
        return sync(kubeconfig, &contender).await;
    }
    for workers in [1, 8, 1000] {
        println!("queue, {workers:>4} workers: {:.1} million keys a second", queue(workers).await / 1e6);
    }
    let Some(kubeconfig) = kubeconfig else { return Ok(()) };
    populate(&Clientset::new(Config::from_kubeconfig_files(&[kubeconfig], None)?.no_rate_limit())?).await?;

    let mut samples = CONTENDERS.map(|_| Vec::<[f64; 3]>::new());
    for _ in 0..ROUNDS {
        for (contender, samples) in CONTENDERS.iter().zip(&mut samples) {
            let output = Command::new(std::env::current_exe()?).env("CONTENDER", contender).output()?;
            ensure!(output.status.success(), "{contender}: {}", String::from_utf8_lossy(&output.stderr));
            samples.push(serde_json::from_slice(&output.stdout)?);
        }
    }
    println!("\n{PODS} pods, median of {ROUNDS}           sync ms   held MiB   peak MiB");
    for (contender, mut samples) in CONTENDERS.iter().zip(samples) {
        let [time, held, peak] = [0, 1, 2].map(|column| {
            samples.sort_by(|one, other| one[column].total_cmp(&other[column]));
            samples[ROUNDS / 2][column]
        });
        println!("{contender:<30}{time:>10.0}{held:>11.1}{peak:>11.1}");
    }
    Ok(())
}

/// Keys a second through add, next and done, from one producer.
async fn queue(workers: usize) -> f64 {
    let keys: Vec<_> = (0..KEYS).map(|number| Key::new("default", &format!("pod-{number}"))).collect();
    let (queue, done, began) = (WorkQueue::new(), Arc::new(AtomicUsize::new(0)), Instant::now());
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..workers {
        let (queue, done) = (queue.clone(), done.clone());
        tasks.spawn(async move {
            while queue.next().await.is_some() {
                done.fetch_add(1, Ordering::Relaxed);
            }
        });
    }
    tasks.spawn(async move {
        for key in &keys {
            queue.add(key.clone());
            tokio::task::consume_budget().await;
        }
        queue.shut_down();
    });
    tasks.join_all().await;
    assert_eq!(done.load(Ordering::Relaxed), KEYS);
    KEYS as f64 / began.elapsed().as_secs_f64()
}

/// Prints the time to a full cache, and how far resident memory and its peak have grown by then.
async fn sync(kubeconfig: &str, contender: &str) -> Result<()> {
    let config = kube::Config::try_from(kube::config::Kubeconfig::read_from(kubeconfig)?)?;
    let (before, began) = (mebibytes("VmRSS:")?, Instant::now());
    let report = |cached: usize| {
        let time = began.elapsed().as_secs_f64() * 1e3;
        ensure!(cached == PODS, "the cache holds {cached} pods");
        println!("{}", json!([time, mebibytes("VmRSS:")? - before, mebibytes("VmHWM:")? - before]));
        Ok(())
    };
    if contender.starts_with("informer") {
        let factory = InformerFactory::new(&Clientset::new(config)?).namespace(NAMESPACE);
        let factory = if contender.ends_with("managedFields") { factory.keep_managed_fields() } else { factory };
        let pods = factory.informer::<Pod>();
        pods.wait_for_sync().await?;
        return report(pods.lister().len());
    }
    let settings = watcher::Config::default();
    let settings = if contender.ends_with("streamed list") { settings.streaming_lists() } else { settings };
    let strip = contender.ends_with("no managedFields");
    let (store, writer) = reflector::store();
    let events = watcher(kube::Api::<Pod>::namespaced(config.try_into()?, NAMESPACE), settings);
    let events = events.modify(move |pod| drop(pod.metadata.managed_fields.take_if(|_| strip)));
    tokio::spawn(reflector(writer, events).for_each(|_| async {}));
    store.wait_until_ready().await?;
    report(store.len())
}

fn mebibytes(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// Creates pods like a Deployment's, with the status of running ones, unless they are there.
async fn populate(clientset: &Clientset) -> Result<()> {
    let (core, pods) = (clientset.core_v1(), clientset.core_v1().pods(NAMESPACE));
    if pods.metadata().list(&ListOptions::default()).await?.items.len() == PODS {
        return Ok(());
    }
    core.namespaces().create(&from_value(json!({"metadata": {"name": NAMESPACE}}))?).await?;
    core.service_accounts(NAMESPACE).create(&from_value(json!({"metadata": {"name": "web"}}))?).await?;
    let (time, image) = ("2026-01-01T00:00:00Z", "registry.example/web:1.2.3");
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let status = Patch::Merge(json!({"status": {
        "phase": "Running", "hostIP": "192.0.2.1", "podIP": "10.244.0.2", "startTime": time,
        "conditions": conditions.map(|name| json!({"type": name, "status": "True", "lastTransitionTime": time})),
        "containerStatuses": [{
            "name": "web", "image": image, "imageID": format!("sha256:{:064}", 0), "ready": true, "started": true,
            "containerID": format!("containerd://{:064}", 0), "restartCount": 0, "state": {"running": {"startedAt": time}},
        }],
    }}));
    let create = async |number| {
        let name = format!("web-{number}");
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": "web", "pod-template-hash": "7c9c9d4c88"}},
            "spec": {"schedulerName": "nobody", "serviceAccountName": "web", "containers": [{
                "name": "web", "image": image, "ports": [{"containerPort": 80}], "env": [{"name": "MODE", "value": "live"}],
                "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
            }]},
        });
        pods.create(&from_value(pod)?).await?;
        pods.field_manager("kubelet").status().patch(&name, &status).await?;
        Ok(())
    };
    futures::stream::iter(0..PODS).map(create).buffer_unordered(32).try_collect().await
}
