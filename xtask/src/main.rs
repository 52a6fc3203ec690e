//! Generators and benchmarks for Coracle's developers.

fn main() {}
