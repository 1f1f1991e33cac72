//! Follows the long operations that writes start, a poll at a time, so that no write waits for its end.

use std::time::Duration;

use futures::future::join_all;
use reqwest::Url;
use serde_json::Value;
use tonnage_model::Name;
use tonnage_provider::groups::Setback;

use super::Azure;
use super::arm::{Miss, Request};
use super::cache::Pace;
use super::clock::Moment;
use super::faults::Fault;
use super::http::Reply;
use super::limiter::Call;

/// After this long it is no longer followed, and the listings decide.
pub const LONGEST: Duration = Duration::from_secs(1800);

#[derive(Clone)]
pub struct Operation {
    set: String,
    url: Url,
    /// Whether the URL answers with a status in its body, as opposed to a status code.
    has_status: bool,
    /// Empty for a resize.
    deleted: Vec<Name>,
    is_repeat: bool,
    started: Moment,
    pace: Pace,
}

enum Progress {
    Running(Option<Duration>),
    Done,
    Failed(Fault),
}

impl Azure {
    pub(super) fn follow(&self, set: &str, reply: &Reply, deleted: Vec<Name>, is_repeat: bool) {
        let (status, now) = (reply.header("azure-asyncoperation"), self.arm.clock.now());
        let Some(Ok(url)) = status.or(reply.header("location")).map(|link| self.arm.link(link)) else { return };
        let mut pace = Pace::default();
        pace.due = now + reply.retry_after().unwrap_or_default();
        let operation =
            Operation { set: set.into(), url, has_status: status.is_some(), deleted, is_repeat, started: now, pace };
        self.cache.lock().operations.push(operation);
    }

    async fn poll(&self, operation: &Operation) -> Progress {
        match self.arm.send(&Request::new(Call::Poll, operation.url.path(), operation.url.clone(), true)).await {
            Ok(reply) if operation.has_status => {
                let body: Value = reply.json().unwrap_or_default();
                match body["status"].as_str().unwrap_or_default().to_lowercase().as_str() {
                    "succeeded" => Progress::Done,
                    "failed" | "canceled" => Progress::Failed(Fault::of(reply.status, &body)),
                    _ => Progress::Running(reply.retry_after()),
                }
            }
            Ok(reply) if reply.status == 202 => Progress::Running(reply.retry_after()),
            Err(Miss::Rejected(fault)) if !operation.has_status && ![401, 403, 404].contains(&fault.status) => {
                Progress::Failed(fault)
            }
            // One that may not be polled says nothing of its outcome.
            Ok(_) | Err(Miss::Rejected(_)) => Progress::Done,
            Err(Miss::Other(_)) => Progress::Running(None),
        }
    }

    pub(super) async fn poll_operations(&self) {
        let now = self.arm.clock.now();
        let due: Vec<_> = self.cache.lock().operations.extract_if(.., |operation| operation.pace.due <= now).collect();
        let progress = join_all(due.iter().map(|operation| self.poll(operation))).await;
        let cache = &mut *self.cache.lock();
        for (mut operation, progress) in due.into_iter().zip(progress) {
            match progress {
                Progress::Running(wait) if now < operation.started + LONGEST => {
                    operation.pace.looked(now);
                    operation.pace.due = operation.pace.due.max(now + wait.unwrap_or_default());
                    cache.operations.push(operation);
                }
                Progress::Running(_) => cache.distrust(&operation.set),
                Progress::Done if operation.deleted.is_empty() => {
                    cache.entry(&operation.set).into_iter().for_each(|entry| entry.expire())
                }
                // Azure may lower the capacity only now.
                Progress::Done => cache.distrust(&operation.set),
                Progress::Failed(fault) => {
                    cache.distrust(&operation.set);
                    let Some(entry) = cache.entry(&operation.set) else { continue };
                    let (set, was_overtaken) = (entry.set.clone(), fault.has("OperationPreempted"));
                    let setback = if operation.deleted.is_empty() {
                        cache.hold(&set, &fault, now);
                        (!was_overtaken).then(|| Setback::Growth(fault.failure()))
                    } else {
                        entry.deleting.retain(|id, _| !operation.deleted.contains(id));
                        entry.unlowered = None;
                        entry.stranded.extend(operation.deleted.iter().cloned());
                        let is_repeated = was_overtaken && !operation.is_repeat;
                        entry.overtaken.extend(operation.deleted.iter().filter(|_| is_repeated).cloned());
                        Some(if is_repeated {
                            Setback::Overtaken(operation.deleted)
                        } else {
                            Setback::Removal(operation.deleted, fault.failure())
                        })
                    };
                    cache.setbacks.extend(setback.map(|setback| (set.name.into(), setback)));
                }
            }
        }
    }
}
