//! Has the linker put the code that runs at start, and while idle, in one place.
//!
//! Linux maps a program in pieces of 64 KiB to 2 MiB. Strewn among the rest, that fifth of the code keeps nearly all of it
//! in memory.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=hot.ld");
    let setting = |name| env::var(name).unwrap_or_default();
    // The linkers that Rust chooses by itself can read the script. Some others cannot.
    let has_own_linker = setting("CARGO_ENCODED_RUSTFLAGS").contains("link") || !setting("RUSTC_LINKER").is_empty();
    if setting("PROFILE") == "release" && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/hot.ld", setting("CARGO_MANIFEST_DIR"));
    }
}
