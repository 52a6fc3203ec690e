//! Both public crates together: an informer of the one follows a cluster of the other.

use coracle_client::{InformerFactory, Key};
use coracle_testing::TestCluster;
use k8s_openapi::api::core::v1::Pod;

#[tokio::test(start_paused = true)]
async fn an_informer_sees_a_pod_get_its_node() {
    let cluster = TestCluster::start().await;
    let pods = InformerFactory::new(cluster.client()).informer::<Pod>();
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: one}, spec: {containers: [{name: main, image: any}]}}";
    cluster.apply(pod).await.unwrap();
    let is_bound = |pod: Option<&Pod>| pod.and_then(|pod| pod.spec.as_ref()?.node_name.as_ref()).is_some();
    pods.wait_until(&Key::new("default", "one"), is_bound).await;
    assert_eq!(pods.lister().list("default").len(), 1);
}
