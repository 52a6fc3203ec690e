//! Care of the host: rotates logs, frees disk, and evicts pods that take too much.
//!
//! The kernel announces neither a full disk nor a large file, so this is the one part of the node that looks by the clock.

mod eviction;

use std::sync::Arc;
use std::time::Duration;

use coracle_ambient::Clock;
use coracle_api::pod::is_terminal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::eviction::Scarce;
use crate::pod::{Order, Pods, Resident};
use crate::runtime::containerd::Containerd;
use crate::{BoxError, Limits, Runtime, host, image, logs};

const AT_REST: Duration = Duration::from_secs(10);
/// While something is short, or a log grows fast.
const ALERT: Duration = Duration::from_secs(1);
/// How long a condition outlasts its cause, so that pods are not sent back to a node at its limit. Also how long
/// an evicted pod may take to free what it has, before the next one goes.
const LINGER: Duration = Duration::from_secs(30);
/// The host is short of process ids with fewer left than this.
const FEW_PROCESSES: i64 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
    pub processes: bool,
}

pub struct Care {
    limits: Limits,
    runtime: Arc<Runtime>,
    pods: Arc<Pods>,
    clock: Clock,
    pressure: watch::Sender<Pressure>,
    /// When memory, disk and process ids were last short.
    last_short: [Option<Instant>; 3],
    last_measured: Option<Instant>,
    last_evicted: Option<Instant>,
}

impl Care {
    pub fn new(limits: Limits, runtime: Arc<Runtime>, pods: Arc<Pods>, clock: Clock) -> Self {
        let (pressure, last_short, last_measured, last_evicted) = Default::default();
        let mut care = Self { limits, runtime, pods, clock, pressure, last_short, last_measured, last_evicted };
        care.take_pressure();
        care
    }

    pub fn pressure(&self) -> watch::Receiver<Pressure> {
        self.pressure.subscribe()
    }

    pub async fn run(mut self) {
        let mut pause = ALERT;
        loop {
            sleep(pause).await;
            let residents = self.pods.residents();
            let rotated = self.rotate_logs(&residents).await;
            self.runtime.own.iter().for_each(Containerd::trim_log);
            if let Err(error) = self.relieve(&residents).await {
                tracing::warn!("cannot keep the host's memory and disk free: {error}");
            }
            let is_tight = host::available_memory() < self.limits.evict_below_memory.saturating_mul(4)
                || self.free_disk() < self.limits.evict_below_disk;
            pause = if rotated || (is_tight && !residents.is_empty()) { ALERT } else { AT_REST };
        }
    }

    fn free_disk(&self) -> i64 {
        host::disk(&self.runtime.config.data_dir).map_or(i64::MAX, |disk| disk.available)
    }

    /// Publishes the node's conditions, and returns what pods must be evicted for, with how much of it is left.
    fn take_pressure(&mut self) -> Option<(Scarce, i64)> {
        let (memory, disk) = (host::available_memory(), self.free_disk());
        let is_short = [
            memory < self.limits.evict_below_memory,
            disk < self.limits.evict_below_disk,
            host::free_pids() < FEW_PROCESSES,
        ];
        for (last, _) in self.last_short.iter_mut().zip(is_short).filter(|(_, is_short)| *is_short) {
            *last = Some(Instant::now());
        }
        let held = self.last_short.map(|last| last.is_some_and(|last| last.elapsed() < LINGER));
        let now = Pressure { memory: held[0], disk: held[1], processes: held[2] };
        self.pressure.send_if_modified(|before| std::mem::replace(before, now) != now);
        is_short[0].then_some((Scarce::Memory, memory)).or(is_short[1].then_some((Scarce::Disk, disk)))
    }

    async fn rotate_logs(&self, residents: &[Resident]) -> bool {
        let mut any = false;
        for Resident { observed, files, .. } in residents {
            for run in observed.runs.iter().filter(|run| run.is_live()) {
                let log = files.log(&run.name, run.attempt);
                match logs::rotate(&self.runtime.cri, &run.id, &log, &self.limits, self.clock.now()).await {
                    Ok(rotated) => any |= rotated,
                    Err(error) => tracing::debug!("cannot rotate {}: {error}", log.display()),
                }
            }
        }
        any
    }

    /// Images go first, then what finished pods have left. Then one pod goes at a time, because that may be enough.
    async fn relieve(&mut self, residents: &[Resident]) -> Result<(), BoxError> {
        let collected = self.collect(residents).await;
        let (scarce, cri) = (self.take_pressure(), &self.runtime.cri);
        let active = Vec::from_iter(residents.iter().filter(|it| !is_terminal(&it.pod) && !it.is_leaving));
        if self.last_measured.is_none_or(|last| last.elapsed() >= AT_REST) {
            self.last_measured = Some(Instant::now());
            for resident in active.iter().filter(|it| eviction::has_disk_limits(&it.pod)) {
                if let Some(message) = eviction::over_limit(&resident.pod, &resident.measure(cri, true).await?) {
                    self.pods.order(&resident.pod, Order::Evict(message));
                }
            }
        }
        let still_holds =
            |it: &Resident| it.is_leaving && (!it.observed.sandboxes.is_empty() || it.files.volumes.use_disk());
        let is_freeing =
            self.last_evicted.is_some_and(|last| last.elapsed() < LINGER) && residents.iter().any(still_holds);
        let finished = Vec::from_iter(residents.iter().filter(|it| is_terminal(&it.pod) && !it.is_leaving));
        if matches!(scarce, Some((Scarce::Disk, _))) && !finished.is_empty() {
            finished.iter().for_each(|it| self.pods.order(&it.pod, Order::Shed));
            self.last_evicted = Some(Instant::now());
        } else if let Some((scarce, left)) = scarce.filter(|_| !is_freeing) {
            let mut candidates = Vec::new();
            for resident in active {
                candidates.push((&*resident.pod, resident.measure(cri, scarce == Scarce::Disk).await?));
            }
            if let Some((pod, message)) = eviction::victim(&candidates, scarce, left, &self.limits) {
                self.pods.order(pod, Order::Evict(message));
                self.last_evicted = Some(Instant::now());
            }
        }
        collected
    }

    async fn collect(&self, residents: &[Resident]) -> Result<(), BoxError> {
        let is_short = || self.free_disk() < self.limits.collect_below_disk;
        if !is_short() {
            return Ok(());
        }
        let wanted = residents.iter().filter(|it| !is_terminal(&it.pod)).flat_map(Resident::images).collect();
        for image in image::unused(&self.runtime.cri, &wanted).await?.iter().take_while(|_| is_short()) {
            tracing::info!(
                "removing the unused image {}, because the disk is nearly full",
                image::names(image).join(", ")
            );
            self.runtime.cri.remove_image(&image.id).await?;
        }
        Ok(())
    }
}
