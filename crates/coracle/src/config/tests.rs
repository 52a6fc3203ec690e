//! Flags from the command line, the environment and the config file.

use super::*;
use crate::cli::{self, Up};
use crate::parts::Optional;

/// `environment` is as a shell has it before a command.
fn parse(line: &str, environment: &str, file: &str) -> Result<Cli> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config.yaml");
    std::fs::write(&path, file).unwrap();
    let words = format!("coracle {line}").split_whitespace().map(OsString::from).collect();
    let variables = environment.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    resolve(words, variables.map(|(name, value)| (name.into(), value.into())), Some(path))
}

fn up(flags: &str, environment: &str, file: &str) -> Up {
    let cli::Command::Up(up) = parse(&format!("up {flags}"), environment, file).unwrap().command else { panic!() };
    up.flags
}

fn refusal(line: &str, environment: &str, file: &str) -> String {
    format!("{:#}", parse(line, environment, file).err().unwrap())
}

#[test]
fn a_flag_goes_before_the_environment_and_that_before_the_file() {
    let port = |flags, environment, file| up(flags, environment, file).port;
    assert_eq!(port("--port 1", "CORACLE_PORT=2", "port: 3"), 1);
    assert_eq!(port("", "CORACLE_PORT=2", "port: 3"), 2);
    assert_eq!(port("", "CORACLE_PORT= CORACLE_OTHER=x", "port: 3"), 3);
    assert_eq!(port("", "CORACLE_CONFIG=/dev/null", "port: 3"), 6443);
    assert_eq!(port("--config /dev/null", "CORACLE_CONFIG=/missing", "port: 3"), 6443);
    for line in ["--log-level warn down", "down --log-level warn"] {
        assert_eq!(parse(line, "", "log-level: debug").unwrap().log.log_level, tracing::Level::WARN);
    }
    assert_eq!(parse("token list", "", "log-level: debug").unwrap().log.log_level, tracing::Level::DEBUG);
}

#[test]
fn a_number_can_be_given_by_an_alias() {
    assert_eq!(up("", "", "max-pods: &n 60\nport: *n").port, 60);
}

#[test]
fn the_variables_of_a_service_named_coracle_are_no_flags() {
    let links = "CORACLE_PORT=tcp://10.96.0.5:80 CORACLE_SERVICE_HOST=10.96.0.5 CORACLE_PORT_80_TCP_PORT=80";
    assert_eq!([up("", links, "").port, up("", links, "port: 3").port], [6443, 3]);
}

#[test]
fn a_list_is_replaced_whole_and_a_switch_can_be_turned_off_again() {
    let file = "disable: [dns, ingress]\nno-node: yes";
    assert_eq!(up("", "", file).machine.disable, [Optional::Dns, Optional::Ingress]);
    assert_eq!(up("", "CORACLE_DISABLE=proxy,dns", file).machine.disable, [Optional::Proxy, Optional::Dns]);
    assert_eq!(up("", "", "disable: dns, ingress").machine.disable, [Optional::Dns, Optional::Ingress]);
    assert_eq!(up("", "CORACLE_DISABLE=,", file).machine.disable, []);
    assert!(up("", "", file).no_node && !up("", "CORACLE_NO_NODE=false", file).no_node);
}

#[test]
fn a_map_stands_for_pairs() {
    let flags = up("", "", "registry-mirror:\n  docker.io: [https://a.test, https://b.test]");
    let typed = Up::of("--registry-mirror docker.io=https://a.test,docker.io=https://b.test");
    assert_eq!(
        flags.machine.runtime().unwrap().registries.mirrors,
        typed.machine.runtime().unwrap().registries.mirrors
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    assert_eq!(up("", "", "\u{feff}# mine\r\n---\r\nport: 7 # lucky\r\ntls-san:\r\n# - a\r\n").port, 7);
    assert_eq!(up("", "", r#"{"port":7,"no-node":true}"#).port, 7);
    for empty in ["", "\u{feff}", "\r\n", "# port: 7\n", "---\n"] {
        assert_eq!(up("", "", empty).port, 6443);
    }
}

#[test]
fn one_file_serves_every_command_also_with_what_is_required() {
    let file = "kubeconfig: /k\nport: 7\njoin: https://server.test:6443";
    assert!(parse("run scheduler", "", file).is_ok() && parse("run scheduler", "", "").is_err());
    let url = |line| match parse(line, "", file).unwrap().command {
        cli::Command::Join(join) => join.flags.url.unwrap().host,
        _ => panic!(),
    };
    assert_eq!(
        ["join", "join https://b.test:1", "join -- https://b.test:1"].map(url),
        ["server.test", "b.test", "b.test"]
    );
    assert!(parse("doctor", "", file).is_ok() && parse("up", "", file).is_err());
    assert!(parse("token revoke", "", "token: abcdef").is_err());
}

#[test]
fn a_flag_puts_aside_what_it_cannot_go_with() {
    assert!(parse("join --token t", "", "token-file: /t").is_ok());
    assert!(parse("up --cri-endpoint /s", "", "registry-mirror: a.test=https://b.test").is_ok());
    assert!(refusal("join", "", "token-file: /t\ntoken: t").contains("cannot be used with"));
}

#[test]
fn a_mistake_is_named_with_where_it_is() {
    for (environment, file, phrases) in [
        ("", "data_dir: /d", &["config.yaml", "\"data_dir\"", "did you mean data-dir?"][..]),
        ("", "podCIDR: 10.0.0.0/16", &["did you mean pod-cidr?"]),
        ("", "config: other", &["no flag is named"]),
        ("", "port: many", &["'many'", "--port <PORT> comes from", "config.yaml"]),
        ("CORACLE_PORT=https://x", "", &["comes from CORACLE_PORT"]),
        ("CORACLE_NO_NODE=maybe", "", &["CORACLE_NO_NODE", "true or false"]),
        ("CORACLE_CONFIG=/missing", "", &["/missing", "No such file"]),
        ("CORACLE_CONFIG=/dev/zero", "", &["larger than"]),
        ("", "port: [1, 2]", &["takes one value"]),
        ("", "port: 1\nport: 2", &["given twice"]),
        ("", "port: 1\n---\nno-node: true", &["several"]),
        ("", "port=1", &["`port: 6443`"]),
        ("", "node-name: 007", &["node-name", "quotes"]),
        ("", "port: 010\nmax-pods: 8", &["port", "as 8", "quotes"]),
        ("", "cluster-cidr: 10.42.0.0/16", &["did you mean pod-cidr?"]),
        ("", "server: https://a.test:6443", &["as join"]),
        ("", "server: true", &["every run", "--server"]),
        ("", "'yes': true", &["every run", "--yes"]),
        ("", "node-name: no", &["node-name", "false"]),
        ("", "data-dir: ~/mine", &["whole path"]),
        ("", "simulated-zones: a", &["--simulated-nodes", "comes from"]),
    ] {
        let refusal = refusal("up", environment, file);
        assert!(phrases.iter().all(|phrase| refusal.contains(phrase)), "{refusal}");
    }
}

#[test]
fn the_help_needs_no_sound_file_and_a_typed_mistake_is_claps_to_tell() {
    let kind = |line, file| parse(line, "", file).err().unwrap().downcast::<clap::Error>().unwrap().kind();
    assert_eq!(kind("up --help", "{"), clap::error::ErrorKind::DisplayHelp);
    assert_eq!(kind("up --port many", "max-pods: 9"), clap::error::ErrorKind::ValueValidation);
    assert_eq!(kind("upp", "log-level: warn"), clap::error::ErrorKind::InvalidSubcommand);
}

#[test]
fn why_takes_no_kubeconfig_that_is_set_for_a_server() {
    let cli::Command::Why(why) = parse("why", "CORACLE_KUBECONFIG=/a", "kubeconfig: /b").unwrap().command else {
        panic!()
    };
    assert_eq!(why.kubeconfig, None);
}
