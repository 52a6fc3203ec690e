//! What may not reach the terminal.

use super::*;

#[test]
fn a_secrets_value_is_hidden_in_every_form_that_a_program_prints() {
    use base64::Engine;
    let encode = |value: &str| base64::prelude::BASE64_STANDARD.encode(value);
    let values = ["hunter two!", "postgres://bob:sw0rdfish@db/x", "42", "a=1\ntoken: opensesame\n"].map(encode);
    let [a, b, c, d] = &values;
    let secret = format!("{{kind: Secret, name: db, data: {{a: '{a}', b: '{b}', c: '{c}', d: '{d}'}}}}");
    let status = CRASHING.replace("reason: Error", "message: 'bad sw0rdfish'");
    let long = format!("{} hunter two!", "x".repeat(words::QUOTED - 5));
    let log = format!(
        "is hunter two! or hunter%20two%21\n{a}\npin 42, line 1420\nopensesame\n{long}\neyJhbGciOiJ.e30.c2ln end"
    );
    let world = World { log: log.leak(), ..world(&format!("{}, {secret}", pod(USES_SECRET, &status))) };
    let said = world.says(1, &["is [secret] or [secret]", "pin [secret], line 1420", "bad [secret]", "[secret] end"]);
    for part in ["hunt", "sw0rd", "opensesame", "c2ln", a] {
        assert!(!said.contains(part), "{part} is in {said}");
    }
}

#[test]
fn a_log_is_withheld_if_a_secret_that_it_may_hold_cannot_be_read() {
    let status = CRASHING.replace("reason: Error", "message: hunter2");
    let world = World { log: "hunter2", forbidden: &["Secret"], ..world(&pod(USES_SECRET, &status)) };
    assert!(!world.says(1, &["exit code 3", "its log is not shown", "Secret \"db\""]).contains("hunter2"));
}

#[test]
fn text_from_the_cluster_cannot_steer_the_terminal() {
    let world = World { log: "\u{1b}[2J\u{9b}0m\u{202e}é日\u{7}\u{200b}\rCause: none", ..world(&pod("", CRASHING)) };
    let said = world.says(1, &[r"log: \u{1b}[2J\u{9b}0m\u{202e}é日\u{7}\u{200b} Cause: none"]);
    assert!(said.chars().all(|it| it == '\n' || (' '..='~').contains(&it) || "é日└─".contains(it)), "{said}");
}

#[test]
fn a_value_is_hidden_whoever_repeats_it() {
    // "correct-horse", and "database", which stands in a file of settings.
    let secret = "{kind: Secret, name: other, data: {a: Y29ycmVjdC1ob3JzZQ==, b: dXNlIGRhdGFiYXNl}}";
    let message = "message: 'database refuses correct-horse'";
    let event = |reason| format!("{{kind: Event, about: x, type: Warning, reason: {reason}, {message}}}");
    let class = "{kind: StorageClass, name: fast, provisioner: disks}";
    for objects in [
        pod("", CRASHING),
        format!("{{kind: Widget, name: x, status: {{conditions: [{{type: Ready, status: 'False', {message}}}]}}}}"),
        format!("{{kind: Widget, name: x, status: {{phase: Failed, {message}}}}}"),
        format!("{{kind: ReplicaSet, name: x}}, {}", event("FailedCreate")),
        format!(
            "{{kind: PersistentVolumeClaim, name: x, spec: {{storageClassName: fast}}}}, {class}, {}",
            event("ProvisioningFailed")
        ),
    ] {
        let world = World { log: "database refuses correct-horse", ..world(&format!("{objects}, {secret}")) };
        assert!(!(world.says(1, &["database refuses [secret]"]) + &world.lists()).contains("horse"));
    }
}

#[test]
fn letters_that_are_drawn_as_nothing_are_spelled_out() {
    assert_eq!(words::harmless("a\u{3164}한"), r"a\u{3164}한");
}
