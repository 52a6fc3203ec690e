//! Lists any resource by a name that kubectl would take, such as `svc` or `deployments.apps`.

use coracle_client::{ALL_NAMESPACES, Clientset, Config, Key, ListOptions};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let clientset = Clientset::new(Config::infer()?)?;
    let name = std::env::args().nth(1).unwrap_or_else(|| "namespaces".to_owned());
    let resource = clientset.discovery().resolve(&name).await?;
    for object in clientset.dynamic(&resource.gvr, ALL_NAMESPACES).list(&ListOptions::default()).await? {
        println!("{} {} {}", resource.kind, Key::of(&object), object.data["spec"]);
    }
    Ok(())
}
