//! `tonnage cleanup`.

use crate::cluster::ClusterOptions;
use crate::terminal::{self, counted};

pub fn execute(cluster: &ClusterOptions) -> anyhow::Result<()> {
    let (opened, pods) = tokio::runtime::Runtime::new()?.block_on(async {
        let client = tonnage_controller::connect(cluster.config().await?).await?;
        anyhow::Ok((tonnage_controller::lift_holds(&client).await?, tonnage_controller::unmark_pods(&client).await?))
    })?;
    let lines: String = opened.iter().map(|node| format!("node/{node} is open again\n")).collect();
    let pods = if pods > 0 { format!("Tonnage's marks are off {}.\n", counted(pods, "pod")) } else { String::new() };
    terminal::print(&format!("{lines}{pods}{} opened, and none is held.\n", counted(opened.len(), "node")))
}
