//! A server for Cluster Autoscaler's external gRPC provider.

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use http_body_util::{BodyExt, Full};
use prost::Message;
use prost::bytes::Bytes;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};
use tonic::{Code, Status};
use tonnage_grpc::wire;
use tonnage_model::keys;

use super::{Fleet, Group, Phase, Server, nodes};

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// As for Cluster Autoscaler 1.34 and earlier.
    Old,
    New,
}

pub struct GrpcServer {
    /// For `--cloud-config`.
    pub config: PathBuf,
    _server: Server,
}

fn template(group: &Group) -> wire::KubeNode {
    let [capacity, allocatable] = nodes::sizes(group).map(|sizes| {
        sizes
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, amount)| (name.clone(), wire::Text { text: crate::text(amount).into() }))
            .collect()
    });
    let mut labels = group.node_labels(&group.zones[0]);
    labels.insert(keys::HOSTNAME.into(), format!("template-{}", group.name));
    wire::KubeNode {
        metadata: Some(wire::Metadata { name: format!("template-{}", group.name), labels, ..Default::default() }),
        spec: Some(wire::NodeSpec::default()),
        status: Some(wire::NodeStatus { capacity, allocatable }),
    }
}

fn instances(group: &Group) -> wire::Instances {
    let instances = group.machines.iter().map(|machine| {
        let (state, error) = match &machine.phase {
            Phase::Creating => (wire::CREATING, None),
            Phase::Failed(code) => (
                wire::CREATING,
                Some(wire::ErrorInfo { code: code.clone(), message: "no machine is free".into(), class: 1 }),
            ),
            Phase::Running | Phase::Deallocated => (wire::RUNNING, None),
            Phase::Deleting => (wire::DELETING, None),
        };
        wire::Instance { id: machine.provider_id.clone(), status: Some(wire::Status { state, error }) }
    });
    wire::Instances { instances: instances.collect() }
}

/// Each layout sees only its own fields. The note `unneeded` is a group's own time, in seconds.
fn options(group: &Group, given: wire::Options, layout: Layout) -> wire::Options {
    let stated = group.notes.get("unneeded").and_then(|seconds| seconds.parse::<i64>().ok());
    let given = wire::Options { zero_or_max: group.is("AllOrNothing"), ..given };
    match layout {
        Layout::Old => {
            let old_unneeded =
                stated.map(|seconds| wire::Nanos { nanos: seconds * 1_000_000_000 }).or(given.old_unneeded.clone());
            wire::Options { old_unneeded, unneeded: None, unready: None, provision: None, ..given }
        }
        Layout::New => {
            let unneeded = stated.map(|seconds| wire::Seconds { seconds, nanos: 0 }).or(given.unneeded.clone());
            wire::Options { unneeded, old_unneeded: None, old_unready: None, old_provision: None, ..given }
        }
    }
}

fn read<M: Message + Default>(body: &[u8]) -> Result<M, Status> {
    M::decode(body).map_err(|error| Status::invalid_argument(error.to_string()))
}

/// The parts of a request that lead to its pod's requests.
#[derive(Message)]
struct PodPriceRequest {
    #[prost(message, optional, tag = "4")]
    pod: Option<Pod>,
}

#[derive(Clone, PartialEq, Message)]
struct Pod {
    #[prost(message, optional, tag = "2")]
    spec: Option<PodSpec>,
}

#[derive(Clone, PartialEq, Message)]
struct PodSpec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
}

#[derive(Clone, PartialEq, Message)]
struct Container {
    /// Its limits and requests are numbered as a Node's capacity and allocatable are.
    #[prost(message, optional, tag = "8")]
    resources: Option<wire::NodeStatus>,
}

/// For an hour, at a typical cloud's rates. Cluster Autoscaler's price expander needs it.
fn pod_price(body: &[u8]) -> Result<f64, Status> {
    let containers = read::<PodPriceRequest>(body)?.pod.and_then(|pod| pod.spec).unwrap_or_default().containers;
    let requests = containers.into_iter().flat_map(|container| container.resources.unwrap_or_default().allocatable);
    let price = |(name, amount): (String, wire::Text)| {
        let units = amount.text.parse::<tonnage_model::Quantity>().map_or(0.0, |amount| amount.nanos() as f64 / 1e9);
        units * if name == keys::CPU { 0.03 } else { 0.004 / f64::from(1 << 30) }
    };
    Ok(requests.map(price).sum())
}

fn answer(fleet: &Fleet, layout: Layout, method: &str, body: &[u8]) -> Result<Vec<u8>, Status> {
    let books = &mut *fleet.books();
    let group = |id: &str| {
        books.groups.iter().find(|group| group.name == id).ok_or_else(|| Status::unknown(format!("no group {id}")))
    };
    let described =
        |group: &Group| wire::Group { id: group.name.clone(), min_size: group.min as i32, max_size: group.max as i32 };
    let named = || group(&read::<wire::Text>(body)?.text);
    Ok(match method {
        "Refresh" | "Cleanup" | "GetAvailableGPUTypes" => Vec::new(),
        "GPULabel" => wire::Text { text: "accelerator".into() }.encode_to_vec(),
        "NodeGroups" => wire::Groups { groups: books.groups.iter().map(described).collect() }.encode_to_vec(),
        "NodeGroupForNode" => {
            let id = read::<wire::OneNode>(body)?.node.unwrap_or_default().provider_id;
            let holder = books.groups.iter().find(|group| id.starts_with(&group.id_prefix));
            wire::OneGroup { group: Some(holder.map(described).unwrap_or_default()) }.encode_to_vec()
        }
        "PricingNodePrice" => {
            let asked: wire::PriceRequest = read(body)?;
            let span =
                if layout == Layout::Old { asked.old_start.zip(asked.old_end) } else { asked.start.zip(asked.end) };
            let hours = span
                .map(|(start, end)| (end.seconds - start.seconds) as f64 / 3600.0)
                .ok_or(Status::invalid_argument("no time"))?;
            let kind = asked.node.unwrap_or_default().labels.remove(keys::INSTANCE_TYPE);
            let price = books
                .groups
                .iter()
                .find(|group| Some(&group.instance_type) == kind.as_ref())
                .and_then(|group| group.price);
            wire::Price { price: hours * price.ok_or(Status::unimplemented(""))? }.encode_to_vec()
        }
        "PricingPodPrice" => wire::Price { price: pod_price(body)? }.encode_to_vec(),
        "NodeGroupTargetSize" => wire::TargetSize { size: named()?.target as i32 }.encode_to_vec(),
        "NodeGroupNodes" => instances(named()?).encode_to_vec(),
        "NodeGroupTemplateNodeInfo" => {
            let node = Some(template(named()?));
            let (old_node, node) = if layout == Layout::Old { (node, None) } else { (None, node) };
            wire::TemplateReply { old_node, node }.encode_to_vec()
        }
        "NodeGroupGetOptions" => {
            let asked: wire::OptionsRequest = read(body)?;
            if group(&asked.id)?.is("Optionless") {
                return Err(Status::unknown("GetOptions not implemented"));
            }
            wire::OptionsReply { options: Some(options(group(&asked.id)?, asked.defaults.unwrap_or_default(), layout)) }
                .encode_to_vec()
        }
        "NodeGroupIncreaseSize" | "NodeGroupDecreaseTargetSize" => {
            let wire::Resize { delta, id } = read(body)?;
            let target = group(&id)?.target.saturating_add_signed(delta);
            books.resize(&id, target);
            Vec::new()
        }
        "NodeGroupDeleteNodes" => {
            let wire::DeleteNodes { nodes, id } = read(body)?;
            if group(&id)?.is("Undeletable") {
                return Err(Status::permission_denied("the group is locked"));
            }
            if nodes.iter().any(|node| node.name != node.provider_id && node.annotations.is_empty()) {
                return Err(Status::unknown("a node has none of its annotations"));
            }
            let count = books.delete(&id, |machine| nodes.iter().any(|node| node.provider_id == machine.provider_id));
            for group in books.groups.iter_mut().filter(|group| group.name == id) {
                group.target -= count;
            }
            Vec::new()
        }
        _ => return Err(Status::unimplemented("")),
    })
}

/// Writes a client's files to the folder, and returns the server's side.
fn certificates(folder: &Path) -> ServerTlsConfig {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "testbed");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let [server, client] = [(); 2].map(|()| {
        let key = KeyPair::generate().unwrap();
        (
            CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap().pem(),
            key.serialize_pem(),
        )
    });
    for (name, pem) in [("cert", &client.0), ("key", &client.1), ("cacert", &authority.pem())] {
        std::fs::write(folder.join(format!("grpc-{name}.pem")), pem).unwrap();
    }
    ServerTlsConfig::new()
        .identity(Identity::from_pem(server.0, server.1))
        .client_ca_root(Certificate::from_pem(authority.pem()))
}

impl GrpcServer {
    /// It takes only clients with a certificate. Its files go to `folder`.
    pub fn start(fleet: &Fleet, layout: Layout, folder: &Path) -> Self {
        fleet.open(|_| None);
        let (fleet, tls) = (fleet.clone(), certificates(folder));
        let service = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
            let fleet = fleet.clone();
            async move {
                let method =
                    request.uri().path().strip_prefix(&format!("/{}/", wire::SERVICE)).unwrap_or_default().to_owned();
                let body = request.into_body().collect().await.map(|all| all.to_bytes()).unwrap_or_default();
                let (mut trailers, mut framed) = (http::HeaderMap::new(), Vec::new());
                let status = answer(&fleet, layout, &method, body.get(5..).unwrap_or_default()).map(|reply| {
                    framed = [&[0][..], &(reply.len() as u32).to_be_bytes(), &reply].concat();
                });
                status.err().unwrap_or(Status::new(Code::Ok, "")).add_header(&mut trailers).unwrap();
                let body = Full::new(Bytes::from(framed)).with_trailers(async { Some(Ok(trailers)) });
                Ok::<_, Infallible>(
                    http::Response::builder().header("content-type", "application/grpc").body(body).unwrap(),
                )
            }
        });
        let (server, address) = Server::start(|listener| async move {
            let server = tonic::transport::Server::builder().tls_config(tls).unwrap();
            server.serve_with_incoming(service, TcpIncoming::from(listener).with_nodelay(Some(true))).await.unwrap();
        });
        let files = ["cert", "key", "cacert"]
            .map(|name| format!("{name}: {}\n", folder.join(format!("grpc-{name}.pem")).display()));
        let config = folder.join("grpc.yaml");
        std::fs::write(&config, format!("address: {address}\ngrpc_timeout: 30s\n{}", files.concat())).unwrap();
        Self { config, _server: server }
    }
}
