//! Generators and benchmarks for Coracle's developers.

mod access;
mod definitions;
mod endpoints;
mod scale;
mod scheduling;
mod schema;
mod server;
mod storage;
mod test_cluster;
mod transcode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Writes the schema table of the built-in kinds, from an upstream API server
    Schema(schema::Options),
    /// Measures what a bearer token and many bindings add to a GET. Run it under scripts/isolated
    BenchAccess(access::Options),
    /// Measures what history and lists cost the API server. Run it under scripts/isolated
    BenchStorage(storage::Options),
    /// Measures what 200 large CustomResourceDefinitions cost. Run it under scripts/isolated
    BenchDefinitions(definitions::Options),
    /// Measures how fast pods are created and bound, with and without rules. Run it under scripts/isolated
    BenchScheduling(scheduling::Options),
    /// Measures a cluster of 5,000 simulated nodes and 150,000 pods. Run it under scripts/isolated
    BenchScale(scale::Options),
    /// Measures how soon a TestCluster is ready, and the memory of a hundred
    BenchTestCluster,
    /// Measures how soon a changed endpoint takes effect among many Services. scripts/bench-network runs it
    BenchEndpoints(endpoints::Options),
    /// Checks that pairs of NAME.json and NAME.pb, such as kubernetes/api's testdata, turn into each other
    Transcode(transcode::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Schema(options) => schema::run(&options),
        Task::BenchAccess(options) => access::run(&options),
        Task::BenchStorage(options) => storage::run(&options),
        Task::BenchDefinitions(options) => definitions::run(&options),
        Task::BenchScheduling(options) => scheduling::run(&options),
        Task::BenchScale(options) => scale::run(&options),
        Task::BenchTestCluster => test_cluster::run(),
        Task::BenchEndpoints(options) => endpoints::run(&options),
        Task::Transcode(options) => transcode::run(&options),
    }
}
