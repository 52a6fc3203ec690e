//! Lists the pods of every namespace. An argument is a label selector, such as `app=web`.

use coracle_client::{ALL_NAMESPACES, Clientset, Config, Key, ListOptions};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let clientset = Clientset::new(Config::infer()?)?;
    let matching = ListOptions::default().labels(std::env::args().nth(1).unwrap_or_default());
    for pod in clientset.core_v1().pods(ALL_NAMESPACES).list(&matching).await? {
        let key = Key::of(&pod);
        println!("{key:<60} {}", pod.status.and_then(|status| status.phase).unwrap_or_default());
    }
    Ok(())
}
