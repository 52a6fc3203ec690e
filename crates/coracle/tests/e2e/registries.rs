//! Pulls through mirrors, and from a registry that a private authority vouches for.

use std::convert::Infallible;
use std::fs;
use std::sync::Arc;

use bytes::Bytes;
use coracle_ambient::Clock;
use coracle_tls::{Authority, Leaf, ServerConfig, Subject};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

use crate::cluster::Cluster;
use crate::host::{Host, assert_says, until};

const HERE: &str = "192.168.77.10";
/// The example's image, with each part under its digest, and its manifest also under its tag.
const CONTENT: &str = r#"
    mkdir /run/registry; examples/make-image hello:v1 | tar -xC /run/registry; cd /run/registry
    part() {
      digest=sha256:$(sha256sum <$2 | cut -d' ' -f1); cp $2 $digest
      echo "{\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"$digest\", \"size\": $(stat -c %s $2)}"
    }
    echo "{\"schemaVersion\": 2, \"config\": $(part config.v1+json config.json), \"layers\": [$(part layer.v1.tar layer.tar)]}" >v1
    part manifest.v1+json v1"#;

async fn answer(request: Request<Incoming>) -> Response<Full<Bytes>> {
    let path = request.uri().path();
    let is_known = ["/v2/team/hello/", "/v2/cache/team/hello/"].iter().any(|start| path.starts_with(start));
    let content = fs::read(format!("/run/registry/{}", path.rsplit('/').next().unwrap())).ok().filter(|_| is_known);
    let reply = Response::builder().status(if content.is_some() { 200 } else { 404 });
    let content = content.unwrap_or_default();
    let reply = reply.header("content-type", "application/vnd.oci.image.manifest.v1+json");
    let reply = reply.header("content-length", content.len());
    reply.body(if request.method() == "HEAD" { Full::default() } else { content.into() }).unwrap()
}

#[tokio::test]
#[ignore = "the test below runs it on its host"]
async fn registry() {
    let (authority, clock) = (Arc::new(Authority::generate().unwrap()), Clock::system());
    for port in [5001, 5002] {
        let own =
            Leaf::new(&authority, clock, || Subject::Server { name: "registry".into(), hosts: vec![HERE.into()] });
        let config = ServerConfig::new(own, authority.root(), clock).unwrap();
        tokio::spawn(coracle_tls::serve(TcpListener::bind((HERE, port)).await.unwrap(), config, answer));
    }
    let plain = TcpListener::bind("0.0.0.0:5000").await.unwrap();
    fs::write("/run/registry/ca.crt", authority.root()).unwrap();
    loop {
        let service = hyper::service::service_fn(async |request| Ok::<_, Infallible>(answer(request).await));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(plain.accept().await.unwrap().0), service));
    }
}

#[test]
fn images_come_from_the_first_mirror_that_has_them_and_an_authority_holds_for_its_host_alone() {
    let mut cluster = Cluster::on(Host::new());
    cluster.run(CONTENT);
    let _registry =
        cluster.spawn(&format!("{:?} --ignored --exact registries::registry", std::env::current_exe().unwrap()));
    cluster.eventually("test -s /run/registry/ca.crt", "");
    cluster.start(&format!(
        "--registry-mirror docker.io=http://{HERE}:5000/empty,docker.io=https://{HERE}:5001 \
         --registry-mirror plain.test=http://{HERE}:5000/v2/cache --registry-ca {HERE}:5001=/run/registry/ca.crt"
    ));
    let [trusted, other] = [5001, 5002].map(|port| format!("{HERE}:{port}"));
    let pods = [
        ("hub", "docker.io"),
        ("plain", "plain.test"),
        ("own", &trusted),
        ("local", "localhost:5000"),
        ("other", &other),
    ];
    for (name, registry) in pods {
        let container =
            json!({"name": "main", "image": format!("{registry}/team/hello:v1"), "imagePullPolicy": "Always"});
        cluster.create_pod(name, json!({"containers": [container]}));
    }
    pods[..4].iter().for_each(|(name, _)| drop(cluster.await_ready(name)));
    let refusal = until(|| cluster.run("kubectl describe pod other"), |text| text.contains("Failed to pull"));
    assert_says(&refusal, &["unknown authority"]);
}
