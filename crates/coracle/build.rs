//! Has the linker put the code that runs at start, and while idle, in one place.
//!
//! Linux maps a program in pieces of 64 KiB to 2 MiB. Strewn among the rest, that fifth of the code keeps nearly all of it
//! in memory.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=hot.ld");
    println!("cargo::rerun-if-env-changed=CORACLE_PLAIN_LINK");
    let setting = |name| env::var(name).unwrap_or_default();
    // GNU ld and lld, which Rust chooses by itself, can read the script. gold cannot.
    let is_plain = setting("CARGO_ENCODED_RUSTFLAGS").contains("-fuse-ld") || !setting("CORACLE_PLAIN_LINK").is_empty();
    if setting("PROFILE") == "release" && !is_plain {
        println!("cargo::rustc-link-arg-bins=-T{}/hot.ld", setting("CARGO_MANIFEST_DIR"));
    }
}
