//! The types of Kubernetes objects and of CRDs. Internal to Tonnage: no stable API.

pub mod crd;
pub mod field;
pub mod marks;
pub mod objects;
pub mod requests;
