//! Generators and benchmarks for Coracle's developers.

mod access;
mod churn;
mod cluster;
mod compare;
mod definitions;
mod endpoints;
mod host;
mod order;
mod requests;
mod scale;
mod scheduling;
mod schema;
mod server;
mod storage;
mod test_cluster;
mod transcode;
mod upstream;
mod usage;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Writes the schema table of the built-in kinds, from an upstream API server
    Schema(schema::Options),
    /// Measures Coracle beside upstream Kubernetes, which it installs, or runs the benchmark that is named
    #[command(args_conflicts_with_subcommands = true)]
    Bench {
        #[command(subcommand)]
        named: Option<Benchmark>,
        #[command(flatten)]
        comparison: compare::Options,
    },
    /// Writes the linker script that keeps the code of an idle Coracle together
    Order(order::Options),
    /// Checks that pairs of NAME.json and NAME.pb, such as kubernetes/api's testdata, turn into each other
    Transcode(transcode::Options),
    /// The part of a benchmark that runs on its throwaway host
    #[command(hide = true)]
    OnHost { job: String },
}

#[derive(Subcommand)]
enum Benchmark {
    /// What a bearer token and many bindings add to a GET. Run it under scripts/isolated
    Access(access::Options),
    /// Whether memory and the data directory stay level while pods come and go
    Churn(churn::Options),
    /// What 200 large CustomResourceDefinitions cost. Run it under scripts/isolated
    Definitions(definitions::Options),
    /// How soon a changed endpoint takes effect among many Services. scripts/bench-network runs it
    Endpoints(endpoints::Options),
    /// A cluster of 5,000 simulated nodes and 150,000 pods. Run it under scripts/isolated
    Scale(scale::Options),
    /// How fast pods are created and bound, with and without rules. Run it under scripts/isolated
    Scheduling(scheduling::Options),
    /// What history and lists cost the API server. Run it under scripts/isolated
    Storage(storage::Options),
    /// How soon a TestCluster is ready, and the memory of a hundred
    TestCluster,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Schema(options) => schema::run(&options),
        Task::Bench { named: None, comparison } => compare::run(&comparison),
        Task::Bench { named: Some(benchmark), .. } => match benchmark {
            Benchmark::Access(options) => access::run(&options),
            Benchmark::Churn(options) => churn::run(options),
            Benchmark::Definitions(options) => definitions::run(&options),
            Benchmark::Endpoints(options) => endpoints::run(&options),
            Benchmark::Scale(options) => scale::run(&options),
            Benchmark::Scheduling(options) => scheduling::run(&options),
            Benchmark::Storage(options) => storage::run(&options),
            Benchmark::TestCluster => test_cluster::run(),
        },
        Task::Order(options) => order::run(&options),
        Task::Transcode(options) => transcode::run(&options),
        Task::OnHost { job } => match host::job(&job)? {
            host::Job::Churn(options) => churn::on_host(&options),
            host::Job::Idle => order::on_host(),
            host::Job::Compare(system, scenario) => compare::on_host(system, scenario),
        },
    }
}
