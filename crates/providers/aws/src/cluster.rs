//! What nodes must know of their cluster, and the zones that it has been shifted away from.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tonnage_provider::Error;

use crate::api::Api;
use crate::api::action::Action;
use crate::api::cache::Cache;
use crate::api::error::{ApiError, unless};
use crate::api::wire::Fields;
use crate::settings::{Kubernetes, Settings};
use crate::user_data::Cluster;

const KEPT: Duration = Duration::from_mins(5);
pub const SHIFTS_KEPT: Duration = Duration::from_secs(30);

pub struct ClusterFacts {
    pub api: Arc<Api>,
    pub settings: Arc<Settings>,
    kubernetes: Box<dyn Kubernetes>,
    described: Cache<(), Value>,
    shifts: Cache<(), BTreeSet<String>>,
}

/// The certificates alone, however their PEM is laid out.
pub fn certificates(bundle: &str) -> String {
    let pem = BASE64_STANDARD
        .decode(bundle.trim())
        .map_or(bundle.into(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
    pem.lines().filter(|line| !line.contains("-----")).flat_map(str::split_whitespace).collect()
}

impl ClusterFacts {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>, kubernetes: Box<dyn Kubernetes>) -> Self {
        Self { api, settings, kubernetes, described: Cache::default(), shifts: Cache::default() }
    }

    pub async fn described(&self) -> Result<Arc<Value>, ApiError> {
        let path = json!(["clusters", self.settings.cluster_name]);
        let fetch = async { Ok(self.api.call(Action::DescribeCluster, path).await?["cluster"].take()) };
        self.described.get(&self.api.clock, (), KEPT, fetch).await
    }

    /// It does without EKS where the flags say enough.
    pub async fn get(&self, needs_cidr: bool) -> Result<Cluster, Error> {
        let settings = &self.settings;
        let is_told = settings.cluster_endpoint.is_some() && settings.certificate_authority.is_some();
        let needs_eks = needs_cidr || settings.takes_version_from_eks || !is_told;
        let described = async { if needs_eks { self.described().await } else { Ok(Arc::default()) } };
        let (control_plane, described) = tokio::join!(self.kubernetes.describe(), described);
        let control_plane = control_plane?;
        let of_eks = |pointer: &str, flag: &str| match &described {
            Ok(cluster) => {
                let text = cluster.pointer(pointer).and_then(Value::as_str).map(String::from);
                text.ok_or_else(|| {
                    Error::Invalid(format!("EKS gives no {pointer} for cluster {}; {flag}", settings.cluster_name))
                })
            }
            Err(error) => Err(Error::Failed(format!("{error}; check --cluster-name, or {flag}"))),
        };
        let range = |family: &str| of_eks(&format!("/kubernetesNetworkConfig/service{family}Cidr"), "").ok();
        let (endpoint, authority) = (settings.cluster_endpoint.clone(), settings.certificate_authority.clone());
        Ok(Cluster {
            name: settings.cluster_name.clone(),
            endpoint: endpoint.map_or_else(|| of_eks("/endpoint", "pass --cluster-endpoint"), Ok)?,
            certificate_authority: authority
                .map_or_else(|| of_eks("/certificateAuthority/data", "pass --cluster-ca-bundle"), Ok)?,
            cidr: range("Ipv4").or(range("Ipv6")),
            dns_address: control_plane.dns_address,
            version: match settings.takes_version_from_eks {
                true => of_eks("/version", "leave out --eks-control-plane")?,
                false => control_plane.version,
            },
        })
    }

    pub async fn fetch_shifts(&self) -> Result<BTreeSet<String>, ApiError> {
        let path = json!(["managedresources", self.described().await?.text("arn")]);
        let resource = unless(self.api.call(Action::GetManagedResource, path).await, ApiError::is_not_found)?;
        let shifts = resource.list("zonalShifts").iter().chain(resource.list("autoshifts"));
        Ok(shifts
            .filter(|shift| shift.text("appliedStatus") == "APPLIED")
            .map(|shift| shift.text("awayFrom").into())
            .collect())
    }

    /// Zone IDs. A failure is logged, and leaves the last answer.
    pub async fn shifted_zones(&self) -> Arc<BTreeSet<String>> {
        if !self.settings.follows_zonal_shift {
            return Arc::default();
        }
        self.shifts.get(&self.api.clock, (), SHIFTS_KEPT, self.fetch_shifts()).await.unwrap_or_default()
    }
}
