
mod checks;
mod cloud;
mod controllers;
mod error;
mod figures;
mod kubelet;
mod node_lifecycle;
mod pod_budgets;
mod scenario;
mod scheduler;
mod store;
#[cfg(test)]
mod tests;
mod time;
mod timeline;
mod timers;
mod world;

