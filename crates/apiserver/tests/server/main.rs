//! The API server through its in-memory transport, on a paused clock.

#![cfg(test)]

mod access;
mod admission;
mod aggregation;
mod audit;
mod budgets;
mod contract;
mod definitions;
mod deletion;
mod description;
mod harness;
mod machines;
mod nodes;
mod overload;
mod policies;
mod reads;
mod services;
mod tokens;
mod watches;
mod webhooks;
mod writes;
