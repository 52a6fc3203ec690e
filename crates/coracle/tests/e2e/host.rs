//! A throwaway host, and commands on it.

use std::fmt::Debug;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/host.sh");
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
/// For anything that should simply happen. It is generous, because a slow machine is not a failure.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Host {
    script: Child,
    pid: String,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// A command that is still running. It ends with its host at the latest.
pub struct Background {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Background {
    /// Its next line of output, or `None` once it has ended.
    pub fn line(&mut self) -> Option<String> {
        self.lines.next().map(Result::unwrap)
    }

    /// All that it has yet to print.
    pub fn rest(self) -> String {
        Vec::from_iter(self.lines.map(Result::unwrap)).join("\n")
    }
}

impl Host {
    pub fn new() -> Self {
        let mut command = Command::new(SCRIPT);
        command.args(["run", env!("CARGO_BIN_EXE_coracle")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Out of reach of Ctrl-C, it sees its input end and cleans up. sudo relays signals, and must stay in the foreground.
        if rustix::process::geteuid().is_root() {
            command.process_group(0);
        }
        let mut script = command.spawn().unwrap();
        let pid = BufReader::new(script.stdout.take().unwrap()).lines().next();
        Self { script, pid: pid.expect("cannot make a host: see above, and run scripts/test").unwrap() }
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.args(["enter", &self.pid, "timeout", "--foreground", "600", "bash", "-euo", "pipefail", "-c", script]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    /// Puts `other` on this host's network: on its link if the address is in 192.168.77.0/24, and else behind the
    /// neighbour, which then is a router. The neighbour's link to it is `to-N`, by the last number of the address.
    pub fn connect(&self, other: &Self, address: &str) {
        assert!(Command::new(SCRIPT).args(["connect", &self.pid, &other.pid, address]).status().unwrap().success());
    }

    /// Runs one of this program's ignored tests on the host.
    pub fn run_test(&self, name: &str) {
        // Through a file, because what a failed test leaves running would hold a pipe open.
        let program = std::env::current_exe().unwrap();
        let test =
            format!("{program:?} --ignored --exact {name} >/var/log/test.log 2>&1 || true; cat /var/log/test.log");
        assert_says(&self.run(&test), &["1 passed"]);
    }

    pub fn spawn(&self, script: &str) -> Background {
        let mut child = self.command(script).spawn().unwrap();
        Background { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Runs a bash script, whatever comes of it. `input` must fit into a pipe.
    pub fn attempt(&self, script: &str, input: &str) -> Outcome {
        let mut child = self.command(script).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// Runs a script that must succeed, and returns its output.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let outcome = self.attempt(script, "");
        assert_eq!(outcome.code, Some(0), "{script}: {outcome:#?}");
        outcome.stdout
    }

    /// Runs a script that must fail, and returns its complaint.
    #[track_caller]
    pub fn refused(&self, script: &str) -> String {
        let outcome = self.attempt(script, "");
        assert_eq!(outcome.code, Some(1), "{script}: {outcome:#?}");
        outcome.stderr
    }

    /// Runs a script until it succeeds with this output.
    #[track_caller]
    pub fn eventually(&self, script: &str, expected: &str) {
        until(|| self.attempt(script, ""), |outcome| outcome.code == Some(0) && outcome.stdout == expected);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let evidence = "tail -n 30 /var/log/coracle.log; kubectl get pods,events --request-timeout=5s | head -n 80";
            eprintln!("{}", self.attempt(&format!("set +e; {evidence}"), "").stdout);
        }
        // This closes its input first.
        self.script.wait().ok();
    }
}

/// Looks until what is seen is `good`, and returns it.
#[track_caller]
pub fn until<T: Debug>(mut look: impl FnMut() -> T, good: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = look();
        if good(&seen) {
            return seen;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting; last seen: {seen:#?}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
    }
}
