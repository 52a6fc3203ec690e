//! All that changes the host: its switches, addresses, routes, rules and flows.

pub mod conntrack;
pub mod forwarding;
pub mod links;
pub mod netlink;
pub mod nft;
pub mod routes;

use std::env;
use std::path::PathBuf;

/// Looks also in the system's own directories, which `su` and cron leave out of `PATH`.
pub fn find_program(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    find_in(env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]), program)
}

/// Root runs what is found, so the working directory does not count.
fn find_in(directories: impl Iterator<Item = PathBuf>, program: &str) -> Option<PathBuf> {
    directories.map(|directory| directory.join(program)).find(|file| file.is_absolute() && file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_entry_of_the_path_is_passed_over() {
        let here = env::current_dir().unwrap();
        let directories = ["".into(), ".".into(), here.clone()];
        assert_eq!(find_in(directories.into_iter(), "Cargo.toml"), Some(here.join("Cargo.toml")));
    }
}
