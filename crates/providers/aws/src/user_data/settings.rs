//! What a node is told, whatever its family.

use std::collections::BTreeMap;

use itertools::Itertools;
use tonnage_api::crd::ec2_node_class::Kubelet;
use tonnage_api::objects::Taint;

/// No message quotes the user data, which may hold secrets.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UserDataError {
    #[error("it starts as MIME does, but has no Content-Type header")]
    NoContentType,
    #[error("its Content-Type header names no boundary")]
    NoBoundary,
    #[error("no line is {0}, as its boundary says")]
    NoPart(String),
    #[error("a NodeConfig in it is not valid YAML")]
    NotYaml,
    #[error("line {0}: it is not valid TOML: {1}")]
    NotToml(usize, String),
    #[error("{0} is not a table")]
    NotTable(String),
    #[error("with what joins the node to the cluster it has {0} bytes, and EC2 allows 16384")]
    TooLarge(usize),
    #[error("it cannot be written: {0}")]
    Unwritable(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub endpoint: String,
    /// PEM, in base64.
    pub certificate_authority: String,
    /// The range of Service addresses.
    pub cidr: Option<String>,
    pub dns_address: Option<String>,
    /// Such as 1.34.
    pub version: String,
}

impl Cluster {
    pub fn is_ipv6(&self) -> bool {
        self.dns_address.as_ref().or(self.cidr.as_ref()).is_some_and(|address| address.contains(':'))
    }
}

pub struct Bootstrap<'a> {
    pub cluster: &'a Cluster,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// With the pod limit and the DNS address filled in.
    pub kubelet: Kubelet,
    pub uses_local_disks: bool,
    /// Of the image's alias.
    pub version: Option<&'a str>,
}

impl Bootstrap<'_> {
    pub fn labels_flag(&self) -> String {
        format!("--node-labels=\"{}\"", self.labels.iter().map(|(key, value)| format!("{key}={value}")).join(","))
    }
}
