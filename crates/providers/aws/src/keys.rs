//! Labels, annotations, tags and resource names that Karpenter's AWS provider has defined.

pub const SCHEME: &str = "aws://";

pub const INSTANCE: &str = "karpenter.k8s.aws/instance-";
pub const GPU_COUNT: &str = "karpenter.k8s.aws/instance-gpu-count";
pub const ACCELERATOR_COUNT: &str = "karpenter.k8s.aws/instance-accelerator-count";
pub const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";
pub const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const RESERVATION_ID: &str = "karpenter.k8s.aws/capacity-reservation-id";
pub const RESERVATION_TYPE: &str = "karpenter.k8s.aws/capacity-reservation-type";
pub const RESERVATION_INTERRUPTIBLE: &str = "karpenter.k8s.aws/capacity-reservation-interruptible";
pub const PLACEMENT_GROUP: &str = "karpenter.k8s.aws/placement-group-id";
pub const PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";
/// A label, and a tag.
pub const CLASS: &str = "karpenter.k8s.aws/ec2nodeclass";

pub const CLASS_HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
pub const CLASS_HASH_VERSION: &str = "karpenter.k8s.aws/ec2nodeclass-hash-version";
pub const PROFILE: &str = "karpenter.k8s.aws/instance-profile-name";
pub const TAGGED: [&str; 2] = ["karpenter.k8s.aws/tagged", "compatibility.karpenter.k8s.aws/cluster-name-tagged"];
pub const FINALIZER: &str = "karpenter.k8s.aws/termination";

pub const CLUSTER_TAG: &str = "eks:eks-cluster-name";
/// Before the cluster's name.
pub const OWNER_TAG: &str = "kubernetes.io/cluster/";
pub const CLAIM_TAG: &str = "karpenter.sh/nodeclaim";

pub const EFA: &str = "vpc.amazonaws.com/efa";
pub const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";
pub const WINDOWS_ADDRESSES: &str = "vpc.amazonaws.com/PrivateIPv4Address";
pub const ENCLAVE_SLOTS: &str = "eks.amazonaws.com/nip-slots";

pub fn provider_id(zone: &str, instance: &str) -> String {
    format!("{SCHEME}/{zone}/{instance}")
}

/// `None` for anything but an EC2 instance, such as a Fargate node.
pub fn instance_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix(SCHEME)?.rsplit('/').next().filter(|id| id.starts_with("i-"))
}
