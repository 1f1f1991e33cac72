//! Cluster Autoscaler's external gRPC provider, as its client.

mod channel;
pub mod convert;
pub mod wire;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use channel::Channel;
pub use channel::ConfigError;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tonnage_model::{Name, Price};
use tonnage_provider::groups::{
    Change, Error, Grant, Group, GroupProvider, Instance, Listing, Member, Overrides, Size, State,
};
use tonnage_state::Template;

/// A group's template, price and options seldom change, and a server may ask its cloud for each.
const DETAILS_LAST: Duration = Duration::from_secs(60);
const GROUPS_AT_ONCE: usize = 8;

#[derive(Clone, Default)]
struct GroupDetails {
    template: Option<Template>,
    price: Option<Price>,
    /// `None` until they have been read.
    overrides: Option<Overrides>,
    warnings: Vec<String>,
}

pub struct Grpc {
    server: Channel,
    /// The flags' values, which the server gets to amend.
    defaults: Overrides,
    details: Mutex<BTreeMap<String, (Instant, GroupDetails)>>,
}

fn named(group: &str) -> wire::Text {
    wire::Text { text: group.into() }
}

/// A group's `minSize` and `maxSize` are no range of counts.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BoundsError(#[source] tonnage_provider::groups::SettingError);

fn bounds(group: &wire::Group) -> Result<(u32, u32), BoundsError> {
    tonnage_provider::groups::bounds(("minSize", &group.min_size.to_string()), ("maxSize", &group.max_size.to_string()))
        .map_err(BoundsError)
}

impl Grpc {
    pub fn new(config: &Path, defaults: Overrides) -> Result<Self, ConfigError> {
        Ok(Self { server: Channel::open(config)?, defaults, details: Mutex::default() })
    }

    async fn groups(&self) -> Result<Vec<wire::Group>, Error> {
        self.server.call::<()>("Refresh", ()).await?;
        Ok(self.server.call::<wire::Groups>("NodeGroups", ()).await?.groups)
    }

    async fn size(&self, group: &str) -> Result<Size, Error> {
        let target = self.server.call::<wire::TargetSize>("NodeGroupTargetSize", named(group)).await?.size;
        let target = target.try_into().map_err(|_| Error::Unknown(format!("its target size is {target}")))?;
        let listed = self.server.call::<wire::Instances>("NodeGroupNodes", named(group)).await?.instances;
        Ok(Size { target, instances: listed.into_iter().filter_map(convert::instance).collect() })
    }

    /// The bounds and size as they are now.
    async fn read(&self, group: &str) -> Result<((u32, u32), Size), Error> {
        let all = self.groups().await.map_err(Error::unwritten)?;
        let invalid = |cause: &dyn std::fmt::Display| Error::refused("InvalidGroup", format!("{group}: {cause}"));
        let found =
            all.iter().find(|found| found.id == group).ok_or_else(|| invalid(&"the server no longer has it"))?;
        let bounds = bounds(found).map_err(|error| invalid(&error))?;
        Ok((bounds, self.size(group).await.map_err(Error::unwritten)?))
    }

    async fn price(&self, template: &wire::KubeNode) -> Result<Option<Price>, Error> {
        let now = jiff::Timestamp::now().as_second();
        let [start, end] = [now, now + 3600].map(|seconds| Some(wire::Seconds { seconds, nanos: 0 }));
        let wire::Metadata { name, labels, annotations } = template.metadata.clone().unwrap_or_default();
        let node = Some(wire::Node {
            provider_id: template.spec.clone().unwrap_or_default().provider_id,
            name,
            labels,
            annotations,
        });
        let request = wire::PriceRequest { node, old_start: start.clone(), old_end: end.clone(), start, end };
        let reply = self.server.try_call::<wire::Price>("PricingNodePrice", request).await?;
        Ok(reply.and_then(|reply| tonnage_provider::groups::stated_price(&reply.price.to_string()).ok()))
    }

    /// What cannot be read keeps its last value.
    async fn details(&self, group: &str) -> GroupDetails {
        let known = self.details.lock().get(group).cloned();
        if let Some((_, fresh)) = known.as_ref().filter(|(since, details)| {
            since.elapsed() < DETAILS_LAST && details.overrides.is_some() && details.warnings.is_empty()
        }) {
            return fresh.clone();
        }
        let request = wire::OptionsRequest { id: group.into(), defaults: Some(convert::defaults(&self.defaults)) };
        let mut details = known.as_ref().map(|(_, details)| details.clone()).unwrap_or_default();
        let mut faults = Vec::new();
        match self.server.try_call::<wire::OptionsReply>("NodeGroupGetOptions", request).await {
            Ok(reply) => match reply.and_then(|reply| reply.options).map(convert::overrides).transpose() {
                Ok(overrides) => details.overrides = Some(overrides.unwrap_or_default()),
                Err(error) => faults.push(format!("its options: {error}")),
            },
            Err(error) => faults.push(error.to_string()),
        }
        match self.server.try_call::<wire::TemplateReply>("NodeGroupTemplateNodeInfo", named(group)).await {
            Ok(reply) => {
                if let Some(node) = reply.and_then(|reply| reply.node.or(reply.old_node)) {
                    match convert::template(&node) {
                        Ok(template) => details.template = Some(template),
                        Err(error) => {
                            details.template = None;
                            faults.push(format!("its template: {error}"));
                        }
                    }
                    match self.price(&node).await {
                        Ok(price) => details.price = price,
                        Err(error) => faults.push(error.to_string()),
                    }
                }
            }
            Err(error) => faults.push(error.to_string()),
        }
        details.warnings = faults.iter().map(|fault| format!("{group}: {fault}")).collect();
        self.details.lock().insert(group.into(), (Instant::now(), details.clone()));
        details
    }

    async fn describe(&self, given: wire::Group) -> (Option<Group>, Vec<String>) {
        let (min, max) = match bounds(&given) {
            Ok(bounds) => bounds,
            Err(cause) => return (None, vec![format!("{} is skipped: {cause}", given.id)]),
        };
        let (GroupDetails { template, price, overrides, warnings }, size) =
            (self.details(&given.id).await, self.size(&given.id).await);
        let keeps_machines = overrides.is_none().then(|| "its options cannot be read".into());
        let group = Group::new(&given.id, min, max, size.map_err(tonnage_provider::groups::UnknownSize::unreadable));
        (Some(Group { template, price, overrides: overrides.unwrap_or_default(), keeps_machines, ..group }), warnings)
    }
}

#[async_trait]
impl GroupProvider for Grpc {
    fn name(&self) -> &'static str {
        "externalgrpc"
    }

    async fn list(&self, _: &[Name]) -> Result<Listing, Error> {
        let groups = self.groups().await?;
        self.details.lock().retain(|id, _| groups.iter().any(|group| group.id == *id));
        let each = stream::iter(groups).map(|group| self.describe(group)).buffered(GROUPS_AT_ONCE);
        let (groups, warnings): (Vec<_>, Vec<_>) = each.unzip().await;
        Ok(Listing {
            groups: groups.into_iter().flatten().collect(),
            warnings: warnings.concat(),
            ..Listing::default()
        })
    }

    async fn grow(&self, change: Change<'_>, count: u32) -> Result<Grant, Error> {
        let ((_, max), size) = self.read(change.group).await?;
        change.within_maximum(size.target, count, max)?;
        // The server adds to the target that it has just reported.
        if size.target + count <= size.living() {
            return Err(Error::Unknown(format!("its target of {} is below its machines", size.target)).unwritten());
        }
        change.confirm()?;
        let request = wire::Resize { delta: count as i32, id: change.group.into() };
        self.server.call("NodeGroupIncreaseSize", request).await.map(|()| Grant { count, shortfall: None })
    }

    async fn remove(&self, change: Change<'_>, members: &[Member], ignores_minimum: bool) -> Result<(), Error> {
        let ((min, _), size) = self.read(change.group).await?;
        let is_living = |member: &&Member| {
            size.instances.iter().any(|Instance { id, state, .. }| *id == member.id && *state != State::Deleting)
        };
        let living: Vec<_> = members.iter().filter(is_living).collect();
        if living.is_empty() {
            return Ok(());
        }
        change.within_minimum(size.target, living.len(), if ignores_minimum { 0 } else { min })?;
        for member in living.iter().filter(|member| !member.node.is_empty()) {
            if self.group_of(member).await.map_err(Error::unwritten)?.is_none_or(|group| group != change.group) {
                return Err(Error::refused(
                    "NotAMember",
                    format!("the server says that {} is not in {}", member.node, change.group),
                ));
            }
        }
        change.confirm()?;
        let request =
            wire::DeleteNodes { nodes: living.into_iter().map(convert::node).collect(), id: change.group.into() };
        // A server may delete them one by one, and fail part of the way.
        self.server
            .call("NodeGroupDeleteNodes", request)
            .await
            .map_err(|error| if members.len() > 1 { Error::Unknown(error.to_string()) } else { error })
    }

    async fn cancel(&self, change: Change<'_>, count: u32) -> Result<(), Error> {
        let ((min, _), size) = self.read(change.group).await?;
        let count = count.min(size.target.saturating_sub(size.living().max(min)));
        if count == 0 {
            return Ok(());
        }
        change.confirm()?;
        self.server
            .call("NodeGroupDecreaseTargetSize", wire::Resize { delta: -(count as i32), id: change.group.into() })
            .await
    }

    async fn group_of(&self, node: &Member) -> Result<Option<Name>, Error> {
        let reply: wire::OneGroup =
            self.server.call("NodeGroupForNode", wire::OneNode { node: Some(convert::node(node)) }).await?;
        Ok(reply.group.map(|group| Name::from(group.id)).filter(|id| !id.is_empty()))
    }
}
