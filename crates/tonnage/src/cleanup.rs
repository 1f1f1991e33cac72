//! `tonnage cleanup`.

use crate::cluster::ClusterOptions;
use crate::terminal::{self, counted};

pub fn execute(cluster: &ClusterOptions) -> anyhow::Result<()> {
    let opened = tokio::runtime::Runtime::new()?.block_on(async {
        let client = tonnage_controller::connect(cluster.config().await?).await?;
        tonnage_controller::lift_holds(&client).await.map_err(anyhow::Error::from)
    })?;
    let lines: String = opened.iter().map(|node| format!("node/{node} is open again\n")).collect();
    terminal::print(&format!("{lines}{} opened, and none is held.\n", counted(opened.len(), "node")))
}
