//! The providers that make and remove machines. Internal to Tonnage: no stable API.

pub mod azure;
pub mod cluster_api;
pub mod grpc;
pub mod simulated;
