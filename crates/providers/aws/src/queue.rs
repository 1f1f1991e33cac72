//! The SQS queue into which EventBridge puts EC2's notices.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tonnage_provider::{Message, Notice, Response};

use crate::api::Api;
use crate::api::action::Action;
use crate::api::error::ApiError;
use crate::api::wire::Fields;

const WARNING: Duration = Duration::from_secs(120);
const WAIT_SECONDS: u32 = 20;
/// A server that does not keep the call waiting must not be asked in a loop.
const LEAST_WAIT: Duration = Duration::from_secs(1);

pub struct Queue {
    api: Arc<Api>,
    name: String,
    url: OnceCell<String>,
}

/// The notice in an event, with the instances that it is about. `None` for an event that asks for nothing.
pub fn read_event(event: &Value) -> Option<(Vec<&str>, Notice)> {
    let (detail, ends) = (&event["detail"], event.time("time").and_then(|time| time.checked_add(WARNING).ok()));
    let notice = |reason, cause, message: &str, response, is_offering_at_risk| Notice {
        reason,
        message: message.into(),
        cause,
        response,
        is_offering_at_risk,
    };
    let notice = match (event.text("source"), event.text("detail-type"), detail.text("state")) {
        ("aws.ec2", "EC2 Spot Instance Interruption Warning", _) => notice(
            "SpotInterrupted",
            "spot_interrupted",
            "EC2 takes the spot instance back in two minutes",
            Response::Drain(ends),
            true,
        ),
        ("aws.ec2", "EC2 Instance Rebalance Recommendation", _) => notice(
            "SpotRebalanceRecommendation",
            "rebalance_recommendation",
            "The spot instance is at raised risk",
            Response::Report,
            false,
        ),
        ("aws.ec2", "EC2 Instance State-change Notification", "stopping" | "stopped") => notice(
            "InstanceStopping",
            "instance_stopped",
            "The instance is stopping",
            Response::Drain(event.time("time")),
            false,
        ),
        ("aws.ec2", "EC2 Instance State-change Notification", "shutting-down" | "terminated") => terminating(),
        ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", _) => {
            let message = "The reservation's owner takes the instance back in two minutes";
            notice(
                "CapacityReservationInstanceInterrupted",
                "capacity_reservation_interrupted",
                message,
                Response::Drain(ends),
                true,
            )
        }
        ("aws.health", "AWS Health Event", _)
            if (detail.text("service"), detail.text("eventTypeCategory")) == ("EC2", "scheduledChange") =>
        {
            let instances =
                detail.list("affectedEntities").iter().filter_map(|entity| entity.given("entityValue")).collect();
            return Some((
                instances,
                notice(
                    "InstanceUnhealthy",
                    "scheduled_change",
                    "AWS has scheduled a change to the instance",
                    Response::Drain(None),
                    false,
                ),
            ));
        }
        _ => return None,
    };
    Some((vec![detail.given("instance-id")?], notice))
}

pub fn terminating() -> Notice {
    Notice {
        reason: "InstanceTerminating",
        message: "The instance is terminating".into(),
        cause: "instance_terminated",
        response: Response::Drain(Some(Timestamp::now())),
        is_offering_at_risk: false,
    }
}

impl Queue {
    pub fn new(api: Arc<Api>, name: &str) -> Self {
        Self { api, name: name.into(), url: OnceCell::new_with(name.contains("://").then(|| name.into())) }
    }

    pub async fn url(&self) -> Result<&String, ApiError> {
        let fetch = async || {
            Ok(self.api.call(Action::GetQueueUrl, json!({"QueueName": self.name})).await?.text("QueueUrl").into())
        };
        self.url.get_or_try_init(fetch).await
    }

    pub async fn receive(&self) -> Result<Vec<Message>, ApiError> {
        let request = json!({"QueueUrl": self.url().await?, "MaxNumberOfMessages": 10, "WaitTimeSeconds": WAIT_SECONDS, "VisibilityTimeout": WAIT_SECONDS});
        let (asked, reply) = (self.api.clock.now(), self.api.call(Action::ReceiveMessage, request).await?);
        if reply.list("Messages").is_empty() {
            self.api.clock.sleep(LEAST_WAIT.saturating_sub(self.api.clock.now() - asked)).await;
        }
        Ok(reply.list("Messages").iter().map(|message| self.read(message)).collect())
    }

    fn read(&self, message: &Value) -> Message {
        let event = serde_json::from_str(message.text("Body")).unwrap_or_else(|_| {
            tracing::warn!(
                id = message.text("MessageId"),
                "a message in the interruption queue is not JSON, and is deleted"
            );
            Value::Null
        });
        let (found, metrics) = (read_event(&event), &self.api.metrics);
        metrics.received.with_label_values(&[found.as_ref().map_or("no_op", |(_, notice)| notice.cause)]).inc();
        if let Some(time) = event.time("time") {
            metrics
                .queue_time
                .with_label_values(&[""; 0])
                .observe(Timestamp::now().duration_since(time).as_secs_f64().max(0.0));
        }
        let notices =
            found.iter().flat_map(|(instances, notice)| instances.iter().map(|id| (id.to_string(), notice.clone())));
        Message { receipt: message.text("ReceiptHandle").into(), notices: notices.collect() }
    }

    pub async fn delete(&self, receipt: &str) -> Result<(), ApiError> {
        self.api.call(Action::DeleteMessage, json!({"QueueUrl": self.url().await?, "ReceiptHandle": receipt})).await?;
        self.api.metrics.deleted.with_label_values(&[""; 0]).inc();
        Ok(())
    }
}
