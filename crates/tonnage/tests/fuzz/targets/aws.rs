//! EC2NodeClasses, and what AWS sends.

use tonnage_aws::api::wire::parse_xml;
use tonnage_aws::class::Class;
use tonnage_aws::class::family::Family;
use tonnage_aws::types::hardware::Hardware;
use tonnage_aws::types::sizing::{Overhead, Sizing};
use tonnage_aws::user_data::{self, Cluster, NodeSettings};
use tonnage_testbed::clouds::aws::{Type, event};

use super::*;

/// On to the user data, and to the sizes of an offline plan.
pub fn classes() -> Target {
    let mime = r#"userData: "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: application/node.eks.aws\n\nspec: {}\n--b--""#;
    let examples = [
        mime,
        "kubelet: {maxPods: 9, podsPerCore: 2, kubeReserved: {memory: 1Gi}, evictionHard: {memory.available: 5%}}",
        "blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 50Gi}}], instanceStorePolicy: RAID0",
        r#"amiSelectorTerms: [{alias: bottlerocket@v1.2.3}], userData: "[settings.kubernetes.kube-reserved]\ncpu = '1'""#,
        "amiSelectorTerms: [{alias: windows2022@latest}], userData: '<powershell>a</powershell>'",
    ];
    let mut catalog = tonnage_manifests::catalog::load("aws").unwrap();
    catalog.types.truncate(3);
    let class = |fields| {
        ec2_class("a").with(fields).set("metadata.annotations", "tonnage.dev/reservations: 'cr-1=2:c5.large:a'")
    };
    Target::of_json(examples.map(class), move |object| {
        let write = |class| user_data::write(&class, &Cluster::default(), &NodeSettings::default()).is_ok();
        tonnage_aws::offline::apply(object, &catalog, &[], true).is_ok()
            && Class::read("a", &object["spec"]).is_ok_and(write)
    })
}

pub fn replies() -> Target {
    let xml = "<item><instanceType>a1.large</instanceType><processorInfo><supportedArchitectures><item>arm64</item>\
        </supportedArchitectures></processorInfo><vCpuInfo><defaultVCpus>2</defaultVCpus></vCpuInfo></item>";
    let json = [Type::named("g5.xlarge").remove(0).info, event("Spot Instance Interruption Warning", "i-1")];
    Target::new(json.map(|it| it.to_string()).into_iter().chain([xml.into()]), |bytes| {
        let reply = serde_json::from_slice(bytes).or_else(|_| parse_xml(bytes)).unwrap_or_default();
        let sizing = Sizing::plain(Family::Bottlerocket, Overhead::default());
        let sized = Hardware::read(&reply).map(|hardware| sizing.allocatable(&hardware, &sizing.capacity(&hardware)));
        sized.is_some() || tonnage_aws::read_event(&reply).is_some()
    })
}
