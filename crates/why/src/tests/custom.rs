//! Custom resources.

use super::*;

fn widget(status: &str) -> World {
    world(&format!("{{kind: Widget, name: a, status: {{{status}}}}}"))
}

fn with_condition(name: &str) -> World {
    widget(&format!("conditions: [{{type: {name}, status: 'False', message: no answer}}]"))
}

#[test]
fn a_condition_is_judged_by_its_name_and_shown_if_that_says_nothing() {
    with_condition("DatabaseReachable").says(1, &["Cause:", "no answer"]);
    with_condition("Degraded").says(0, &["no condition shows a fault"]);
    with_condition("Paused").says(0, &["no conventional names", "Paused is False: no answer"]);
}

#[test]
fn a_ready_field_counts_like_a_condition() {
    widget("ready: false, message: no quorum").says(1, &["Cause:", "it is not ready: no quorum"]);
    widget("ready: true").says(0, &[]);
}

#[test]
fn one_that_says_nothing_is_not_called_healthy_without_a_look_at_what_it_owns() {
    let blind = |status| World { forbidden: &["Deployment.apps"], ..widget(status) };
    blind("").says(2, &["forbidden to list deployments"]);
    blind("conditions: [{type: Ready, status: 'True'}]").says(0, &["Not seen"]);
}
