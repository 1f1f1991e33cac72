//! The provider's configuration, from `azure.json` and the environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;

use crate::settings::{ConfigError, Names, Settings, ValueError, missing};

const TENANT: Names = (&["tenantId"], &["ARM_TENANT_ID", "AZURE_TENANT_ID"]);
const CLIENT: Names = (&["aadClientId"], &["ARM_CLIENT_ID", "AZURE_CLIENT_ID"]);
const TOKEN_FILE: Names = (&["aadFederatedTokenFile"], &["AZURE_FEDERATED_TOKEN_FILE"]);
const WORKLOAD_IDENTITY: Names = (
    &["useFederatedWorkloadIdentityExtension", "useWorkloadIdentityExtension"],
    &["ARM_USE_FEDERATED_WORKLOAD_IDENTITY_EXTENSION", "ARM_USE_WORKLOAD_IDENTITY_EXTENSION"],
);
pub const RESOURCE_GROUP: Names = (&["resourceGroup"], &["ARM_RESOURCE_GROUP"]);
pub const SUBSCRIPTION: Names = (&["subscriptionId"], &["ARM_SUBSCRIPTION_ID"]);

/// The names of each cloud, and the hosts of its resource manager and its authority.
const CLOUDS: [(&[&str], &str, &str); 3] = [
    (&["AzurePublicCloud", "AzureCloud"], "management.azure.com", "login.microsoftonline.com"),
    (&["AzureUSGovernmentCloud", "AzureUSGovernment"], "management.usgovcloudapi.net", "login.microsoftonline.us"),
    (&["AzureChinaCloud"], "management.chinacloudapi.cn", "login.chinacloudapi.cn"),
];
const METADATA: &str = "http://169.254.169.254";
const PRICES: &str = "https://prices.azure.com/api/retail/prices";

/// It has no `Debug`, so that no log line can hold a secret.
pub enum Credential {
    Federated { tenant: String, client: String, file: PathBuf },
    Managed { identity: Option<String> },
    Secret { tenant: String, client: String, secret: String },
}

/// The `api-version` of Microsoft.Compute, and of its SKUs.
#[derive(Clone, Copy)]
pub struct ApiVersions {
    pub compute: &'static str,
    pub skus: &'static str,
}

const AZURE_VERSIONS: ApiVersions = ApiVersions { compute: "2024-11-01", skus: "2021-07-01" };
/// Those of the profile 2020-09-01-hybrid.
const STACK_VERSIONS: ApiVersions = ApiVersions { compute: "2020-06-01", skus: "2019-04-01" };
const STACK: &str = "AzureStackCloud";
const CLOUD: Names = (&["cloud"], &["ARM_CLOUD"]);

pub struct Endpoints {
    /// Where calls go, which may be a proxy.
    pub arm: Url,
    /// The cloud's own, to which its links point.
    pub cloud: Url,
    pub audience: String,
    pub authority: Url,
    pub metadata: Url,
    /// Only the public cloud has one.
    pub prices: Option<Url>,
}

pub struct Config {
    pub endpoints: Endpoints,
    pub api_versions: ApiVersions,
    pub credential: Credential,
    pub subscription: Option<String>,
    pub resource_group: Option<String>,
    pub location: Option<String>,
    pub sets_last: Duration,
    pub spot_sizes_last: Duration,
    pub instances_last: Duration,
    pub instances_jitter: Duration,
    pub forces_deletion: bool,
    pub predicts_labels: bool,
    /// The longest that a write, or a read before one, may take.
    pub call_timeout: Duration,
}

fn endpoints(settings: &Settings) -> Result<Endpoints, ConfigError> {
    let known = |name: &str| match CLOUDS
        .iter()
        .find(|(names, ..)| names.iter().any(|alias| alias.eq_ignore_ascii_case(name)))
    {
        None if !name.eq_ignore_ascii_case(STACK) => {
            Err(ValueError::UnknownCloud { name: name.into(), known: CLOUDS.map(|(names, ..)| names[0]).join(", ") })
        }
        found => Ok(found),
    };
    let fixed = |text: &str| Url::parse(text).expect("the built-in endpoints are URLs");
    let (cloud, authority, audience) = match settings.parsed(CLOUD, known)?.unwrap_or(Some(&CLOUDS[0])) {
        Some((_, arm, authority)) => (fixed(&format!("https://{arm}")), fixed(&format!("https://{authority}")), None),
        None => {
            let path = settings.text((&[], &["AZURE_ENVIRONMENT_FILEPATH"]))?;
            let path = path.ok_or(ConfigError::NoStackFile)?;
            let stack = Settings::load(Some(path.as_ref()), BTreeMap::new())?;
            let url =
                |key| stack.url((&[key], &[]))?.ok_or_else(|| ConfigError::NoStackEndpoint { file: path.clone(), key });
            (url("resourceManagerEndpoint")?, url("activeDirectoryEndpoint")?, stack.text((&["tokenAudience"], &[]))?)
        }
    };
    let cloud = settings.url((&["resourceManagerEndpoint"], &[]))?.unwrap_or(cloud);
    let arm = settings.url((&[], &["HOSTED_RESOURCE_PROXY_URL"]))?.unwrap_or_else(|| cloud.clone());
    let public_prices = Some(fixed(PRICES)).filter(|_| arm.host_str() == Some(CLOUDS[0].1));
    let metadata = settings.url((&["metadataUrl"], &["AZURE_POD_IDENTITY_AUTHORITY_HOST", "AZURE_METADATA_URL"]))?;
    Ok(Endpoints {
        audience: audience.unwrap_or_else(|| cloud.to_string()).trim_end_matches('/').into(),
        authority: settings.url((&["authorityHost"], &["AZURE_AUTHORITY_HOST"]))?.unwrap_or(authority),
        metadata: metadata.unwrap_or(fixed(METADATA)),
        prices: settings.url((&["pricesUrl"], &["AZURE_PRICES_URL"]))?.or(public_prices),
        arm,
        cloud,
    })
}

/// Clouds with all of Azure's APIs use Azure Stack's name too, to state their own endpoints.
fn api_versions(settings: &Settings) -> Result<ApiVersions, ConfigError> {
    let is_stack = settings.text(CLOUD)?.is_some_and(|name| name.eq_ignore_ascii_case(STACK))
        && settings.switch((&["disableAzureStackCloud"], &[]))? != Some(true);
    Ok(if is_stack { STACK_VERSIONS } else { AZURE_VERSIONS })
}

fn credential(settings: &Settings) -> Result<Credential, ConfigError> {
    let needed = |names| settings.name(names)?.ok_or_else(|| ConfigError::from(missing(names)));
    let is_federated = settings.switch(WORKLOAD_IDENTITY)? == Some(true);
    let is_managed =
        settings.switch((&["useManagedIdentityExtension"], &["ARM_USE_MANAGED_IDENTITY_EXTENSION"]))? == Some(true);
    if is_federated && is_managed {
        return Err(ConfigError::TwoIdentities);
    }
    if is_federated || settings.text((&[], TOKEN_FILE.1))?.is_some() {
        let readable = |path: &str| {
            std::fs::File::open(path)
                .map(|_| path.into())
                .map_err(|source| ValueError::Unreadable { path: path.into(), source })
        };
        let file = settings.parsed(TOKEN_FILE, readable)?.ok_or_else(|| missing(TOKEN_FILE))?;
        return Ok(Credential::Federated { tenant: needed(TENANT)?, client: needed(CLIENT)?, file });
    }
    if is_managed {
        return Ok(Credential::Managed {
            identity: settings.text((&["userAssignedIdentityID"], &["ARM_USER_ASSIGNED_IDENTITY_ID"]))?,
        });
    }
    if let Some(secret) = settings.text((&["aadClientSecret"], &["ARM_CLIENT_SECRET", "AZURE_CLIENT_SECRET"]))? {
        return Ok(Credential::Secret { tenant: needed(TENANT)?, client: needed(CLIENT)?, secret });
    }

    Err(match settings.text((&["aadClientCertPath"], &["ARM_CLIENT_CERT_PATH"]))? {
        Some(_) => ConfigError::Certificate,
        None => ConfigError::NoCredential,
    })
}

impl Config {
    pub fn load(file: Option<&Path>, variables: BTreeMap<String, String>) -> Result<Self, ConfigError> {
        let settings = Settings::load(file, variables)?;
        let only_sets = |text: &str| match text.to_lowercase().as_str() {
            "vmss" | "vmssflex" => Ok(()),
            _ => Err(ValueError::UnsupportedVmType(text.into())),
        };
        settings.parsed((&["vmType"], &["ARM_VM_TYPE"]), only_sets)?;
        let sets = (
            &["vmssCacheTTLInSeconds", "vmssCacheTTL"][..],
            &["AZURE_VMSS_CACHE_TTL_IN_SECONDS", "AZURE_VMSS_CACHE_TTL"][..],
        );
        let sets_last = settings.seconds(sets)?.unwrap_or(Duration::from_secs(60));
        let instances: Names = (
            &["vmssVirtualMachinesCacheTTLInSeconds", "vmssVmsCacheTTL"],
            &["AZURE_VMSS_VMS_CACHE_TTL_IN_SECONDS", "AZURE_VMSS_VMS_CACHE_TTL"],
        );
        let predictions: Names =
            (&["enableLabelPredictionsOnTemplate"], &["AZURE_ENABLE_LABEL_PREDICTIONS_ON_TEMPLATE"]);
        Ok(Self {
            endpoints: endpoints(&settings)?,
            api_versions: api_versions(&settings)?,
            credential: credential(&settings)?,
            subscription: settings.name(SUBSCRIPTION)?,
            resource_group: settings.name(RESOURCE_GROUP)?,
            location: settings.parsed((&["location"], &["LOCATION"]), region)?,
            sets_last,
            spot_sizes_last: settings
                .seconds((&["getVmssSizeRefreshPeriod"], &["AZURE_GET_VMSS_SIZE_REFRESH_PERIOD"]))?
                .unwrap_or(sets_last),
            instances_last: settings.seconds(instances)?.unwrap_or(Duration::from_secs(300)),
            instances_jitter: settings
                .seconds((&["vmssVmsCacheJitter"], &["AZURE_VMSS_VMS_CACHE_JITTER"]))?
                .unwrap_or_default(),
            forces_deletion: settings.switch((&["enableForceDelete"], &["AZURE_ENABLE_FORCE_DELETE"]))? == Some(true),
            predicts_labels: settings.switch(predictions)? != Some(false),
            call_timeout: Duration::from_secs(180),
        })
    }
}

/// A region as the APIs name it: `East US` is `eastus`.
pub fn region(text: &str) -> Result<String, ValueError> {
    let name = text.to_lowercase().replace(' ', "");
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if is_plain { Ok(name) } else { Err(ValueError::NotRegion(text.into())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
        let base = [("ARM_TENANT_ID", "t"), ("ARM_CLIENT_ID", "c"), ("ARM_CLIENT_SECRET", "s")];
        Config::load(
            None,
            base.iter().chain(variables).map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        )
    }

    #[test]
    fn a_sovereign_cloud_has_its_own_hosts_and_no_prices() {
        let Endpoints { arm, authority, audience, prices, .. } =
            load(&[("ARM_CLOUD", "azurechinacloud")]).unwrap().endpoints;
        assert_eq!(
            [arm.as_str(), authority.as_str()],
            ["https://management.chinacloudapi.cn/", "https://login.chinacloudapi.cn/"]
        );
        assert_eq!((audience.as_str(), prices), ("https://management.chinacloudapi.cn", None));
        assert!(load(&[]).unwrap().endpoints.prices.is_some());
    }

    #[test]
    fn a_proxy_replaces_the_resource_manager_alone_and_the_second_name_wins() {
        let config = load(&[
            ("HOSTED_RESOURCE_PROXY_URL", "http://127.0.0.1:1"),
            ("AZURE_CLIENT_ID", "d"),
            ("AZURE_TENANT_ID", " "),
        ])
        .unwrap();
        assert_eq!(
            (config.endpoints.arm.port(), config.endpoints.audience.as_str()),
            (Some(1), "https://management.azure.com")
        );
        assert!(
            matches!(config.credential, Credential::Secret { tenant, client, .. } if tenant == "t" && client == "d")
        );
    }
}
