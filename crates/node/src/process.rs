//! Waiting for the end of a process that is not our child.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets tokio wait until a descriptor can be read.
#[expect(unsafe_code, reason = "tokio has no safe way to register a descriptor")]
pub fn readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same until it is dropped, and nothing in this crate swaps one out.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// A handle that names one process for good, whoever gets its number later.
pub struct Process(AsyncFd<OwnedFd>);

impl Process {
    /// `None` if the process has already gone.
    pub fn open(pid: i32) -> io::Result<Option<Self>> {
        match pidfd_open(Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?, PidfdFlags::empty()) {
            Ok(handle) => Ok(Some(Self(readable(handle)?))),
            Err(rustix::io::Errno::SRCH) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn ended(&self) {
        // This fails only while tokio shuts down.
        self.0.readable().await.ok();
    }

    pub async fn kill(&self) {
        // This fails only if the process has gone.
        pidfd_send_signal(self.0.get_ref(), Signal::KILL).ok();
        self.ended().await;
    }
}
