//! The real binary, real containers and stock kubectl. Each test has a host of its own, which `host.sh` makes.
//!
//! They need root, or `sudo` without a password, and the programs that `scripts/test` installs.

#![cfg(test)]

mod bad_starts;
mod care;
mod churn;
mod clients;
mod cluster;
mod csi_driver;
mod dns;
mod down;
mod durability;
mod first_run;
mod host;
mod ingress;
mod machines;
mod operating;
mod parts;
mod pods;
mod policies;
mod registries;
mod restarts;
mod security;
mod servers;
mod services;
mod simulated;
mod snapshots;
mod storage;
mod volumes;
mod why;
