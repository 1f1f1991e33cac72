//! The Pod Security Standards. A namespace that begins to enforce one keeps its running pods, and refuses their successors.

use tonnage_api::objects::{Container, PodSpec, PodVolume, SecurityContext};
use tonnage_model::Labels;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const ENFORCE_VERSION: &str = "pod-security.kubernetes.io/enforce-version";

const USUAL_CAPABILITIES: &str =
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
const SELINUX_TYPES: &str = "container_t container_init_t container_kvm_t container_engine_t";
const SAFE_NETWORK_SYSCTLS: &str = "ip_local_port_range ip_unprivileged_port_start tcp_syncookies ping_group_range \
    ip_local_reserved_ports tcp_keepalive_time tcp_fin_timeout tcp_keepalive_intvl tcp_keepalive_probes tcp_rmem tcp_wmem";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Baseline,
    Restricted,
}

/// The level that has it, the minor version that brought it, what it forbids, and whether the pod has that.
type Check = (Level, u32, &'static str, fn(&PodSpec) -> bool);

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn containers(pod: &PodSpec) -> impl Iterator<Item = &Container> {
    pod.containers.iter().chain(&pod.init_containers)
}

/// Whether the pod or one of its containers has such a context.
fn any(pod: &PodSpec, test: fn(&SecurityContext) -> bool) -> bool {
    containers(pod)
        .map(|container| &container.security_context)
        .chain([&pod.security_context])
        .flatten()
        .any(|context| test(context))
}

/// Whether some container gets no `true`, neither of its own context nor else of its pod's.
fn lacks(pod: &PodSpec, read: fn(&SecurityContext) -> Option<bool>) -> bool {
    let of_pod = pod.security_context.as_deref().and_then(read);
    containers(pod).any(|container| container.security_context.as_deref().and_then(read).or(of_pod) != Some(true))
}

fn is_linux(pod: &PodSpec) -> bool {
    pod.os.as_ref().is_none_or(|os| os.name != "windows")
}

fn is_inline_storage(volume: &PodVolume) -> bool {
    let PodVolume { aws_elastic_block_store, azure_disk, gce_persistent_disk, iscsi, rbd, nfs, azure_file, .. } =
        volume;
    [aws_elastic_block_store, azure_disk, gce_persistent_disk, iscsi, rbd, nfs, azure_file]
        .iter()
        .any(|source| source.is_some())
}

fn has_own_selinux(SecurityContext { se_linux_options: options, .. }: &SecurityContext) -> bool {
    !options.user.is_empty()
        || !options.role.is_empty()
        || !(options.r#type.is_empty() || is_in(SELINUX_TYPES, &options.r#type))
}

fn has_unsafe_sysctl(context: &SecurityContext) -> bool {
    let is_safe = |name: &str| {
        name == "kernel.shm_rmid_forced"
            || name.strip_prefix("net.ipv4.").is_some_and(|suffix| is_in(SAFE_NETWORK_SYSCTLS, suffix))
    };
    !context.sysctls.iter().all(|sysctl| is_safe(&sysctl.name))
}

fn drops_capabilities(SecurityContext { capabilities, .. }: &SecurityContext) -> Option<bool> {
    Some(
        capabilities.drop.iter().any(|name| name == "ALL")
            && capabilities.add.iter().all(|name| name == "NET_BIND_SERVICE"),
    )
}

const CHECKS: [Check; 16] = [
    (Level::Baseline, 0, "a host namespace", |pod| pod.host_network || pod.host_pid || pod.host_ipc),
    (Level::Baseline, 0, "a hostPath volume", |pod| pod.volumes.iter().any(|volume| volume.host_path.is_some())),
    (Level::Baseline, 0, "a hostPort", |pod| {
        containers(pod).flat_map(|container| &container.ports).any(|port| port.host_port != 0)
    }),
    (Level::Baseline, 0, "a privileged container", |pod| {
        any(pod, |context| context.privileged || context.windows_options.host_process)
    }),
    (Level::Baseline, 0, "added capabilities", |pod| {
        any(pod, |context| !context.capabilities.add.iter().all(|name| is_in(USUAL_CAPABILITIES, name)))
    }),
    (Level::Baseline, 0, "an unconfined appArmorProfile", |pod| {
        any(pod, |context| context.app_armor_profile.as_ref().is_some_and(|profile| profile.r#type == "Unconfined"))
    }),
    (Level::Baseline, 0, "seLinuxOptions", |pod| any(pod, has_own_selinux)),
    (Level::Baseline, 0, "an unsafe sysctl", |pod| any(pod, has_unsafe_sysctl)),
    (Level::Baseline, 0, "an unmasked procMount", |pod| {
        pod.host_users != Some(false) && any(pod, |context| context.proc_mount == "Unmasked")
    }),
    (Level::Baseline, 19, "an unconfined seccompProfile", |pod| {
        any(pod, |context| context.seccomp_profile.as_ref().is_some_and(|profile| profile.r#type == "Unconfined"))
    }),
    (Level::Restricted, 0, "a volume's type", |pod| pod.volumes.iter().any(is_inline_storage)),
    (Level::Restricted, 0, "containers without runAsNonRoot", |pod| {
        pod.host_users != Some(false)
            && (lacks(pod, |context| context.run_as_non_root)
                || any(pod, |context| context.run_as_non_root == Some(false)))
    }),
    (Level::Restricted, 8, "privilege escalation", |pod| {
        is_linux(pod) && lacks(pod, |context| context.allow_privilege_escalation.map(|allows| !allows))
    }),
    (Level::Restricted, 19, "containers without a seccompProfile", |pod| {
        is_linux(pod) && lacks(pod, |context| context.seccomp_profile.as_ref().map(|_| true))
    }),
    (Level::Restricted, 22, "containers that do not drop ALL capabilities", |pod| {
        is_linux(pod) && lacks(pod, drops_capabilities)
    }),
    (Level::Restricted, 23, "runAsUser 0", |pod| {
        pod.host_users != Some(false) && any(pod, |context| context.run_as_user == Some(0))
    }),
];

/// The checks that a pod fails, one bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Violations(u16);

impl Violations {
    pub fn of(pod: &PodSpec) -> Self {
        Self(CHECKS.iter().zip(0..).map(|((.., fails), bit)| u16::from(fails(pod)) << bit).sum())
    }

    /// Why a namespace with these labels would refuse the pod, as the end of a sentence.
    pub fn refusal(self, namespace: &Labels) -> Option<String> {
        let name = namespace.get(ENFORCE).filter(|name| *name != "privileged")?;
        let enforced = if name == "baseline" { Level::Baseline } else { Level::Restricted };
        let version = namespace.text(ENFORCE_VERSION).strip_prefix("v1.").and_then(|minor| minor.parse().ok());
        let mut failed = CHECKS.iter().zip(0..).filter(|(_, bit)| self.0 >> bit & 1 == 1).map(|(check, _)| check);
        let (_, _, what, _) =
            failed.find(|(level, since, ..)| *level <= enforced && *since <= version.unwrap_or(u32::MAX))?;
        Some(format!("its namespace enforces the Pod Security level {name}, which forbids {what}"))
    }
}
