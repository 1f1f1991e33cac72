//! Reads manifests, dumps and catalogs. Internal to Tonnage: no stable API.

pub mod catalog;
pub mod files;
mod input_error;
pub mod scheduler_config;
pub mod sheet;
pub mod spelling;
pub mod text;

pub use input_error::InputError;
