//! Compiles the pause program with the compiler, target and linker of this build.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=pause/main.rs");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["pause/main.rs", "--crate-name=pause", "--edition=2024", "--target", &env::var("TARGET")?]);
    rustc.args(["-Cpanic=abort", "-Copt-level=s", "-Cstrip=symbols", "-Crelocation-model=static"]);
    rustc.arg("-Clink-args=-nostartfiles -nostdlib -static");
    // For musl, rustc would add start files of its own.
    rustc.args((env::var("CARGO_CFG_TARGET_ENV")? == "musl").then_some("-Clink-self-contained=no"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = rustc.arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join("pause")).status()?;
    if status.success() { Ok(()) } else { Err(format!("compiling the pause program: {status}").into()) }
}
