use coracle_client::{EventRecorder, reference};

use crate::fake::Fake;
use crate::{config_map, pass};

fn written(fake: &Fake) -> Vec<String> {
    fake.objects("events")
        .values()
        .map(|event| format!("{} {}", event["count"], event["message"].as_str().unwrap()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn repeats_raise_a_count_and_cost_few_writes() {
    let (fake, about) = (Fake::new(1), reference(&config_map("web")));
    let recorder = EventRecorder::new(&fake.client(), "test", Some("host"));
    for _ in 0..300 {
        recorder.warning(&about, "BackOff", "again");
        pass(0.01).await;
    }
    pass(2.0).await;
    assert_eq!(written(&fake), ["300 again"]);
    assert!(fake.state.lock().requests.len() <= 5);

    let name = fake.objects("events").into_keys().next().unwrap();
    fake.delete("events", &name);
    recorder.warning(&about, "BackOff", "again");
    pass(601.0).await;
    recorder.warning(&about, "BackOff", "again");
    pass(1.0).await;
    assert_eq!(written(&fake), ["301 again", "1 again"]);
}

#[tokio::test(start_paused = true)]
async fn similar_events_are_combined_from_the_tenth_on() {
    let (fake, about) = (Fake::new(1), reference(&config_map("web")));
    let recorder = EventRecorder::new(&fake.client(), "test", None);
    (1..=500).for_each(|number| recorder.normal(&about, "Created", format!("pod {number}")));
    drop(recorder);
    pass(1.0).await;
    assert_eq!(written(&fake)[8..], ["1 pod 9", "491 (combined from similar events): pod 500"]);
}

#[tokio::test(start_paused = true)]
async fn events_wait_through_an_outage() {
    let fake = Fake::new(1);
    fake.edit(|state| state.down = true);
    let recorder = EventRecorder::new(&fake.client(), "test", None);
    recorder.normal(&reference(&config_map("system:Web")), "Started", "é".repeat(1000));
    pass(20.0).await;
    fake.edit(|state| state.down = false);
    pass(60.0).await;
    assert_eq!(written(&fake), [format!("1 {}", "é".repeat(512))]);
    assert!(fake.objects("events").into_keys().all(|name| name.starts_with("system-web.")));
}
