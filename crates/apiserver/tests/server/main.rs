//! The API server through its in-memory transport, on a paused clock.

#![cfg(test)]

mod access;
mod contract;
mod deletion;
mod description;
mod harness;
mod reads;
mod services;
mod watches;
mod writes;
