//! The right to write. A leader has it for a while after each renewal of its Lease, and a dry run never does.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;

/// Until when no other process can have become the leader. `None` if there is no election. It goes by the monotonic
/// clock, so that a wall clock which is set back cannot extend it.
#[derive(Clone, Default)]
pub struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn lapsed() -> Self {
        Self(Arc::new(Mutex::new(Some(Instant::now()))))
    }

    /// Returns the same time by the wall clock.
    pub(crate) fn set(&self, until: Option<Instant>) -> Timestamp {
        *self.0.lock() = until;
        let left = until.map(|until| until.saturating_duration_since(Instant::now()));
        left.and_then(|left| Timestamp::now().checked_add(left).ok()).unwrap_or(Timestamp::MAX)
    }

    pub fn holds(&self) -> bool {
        self.0.lock().is_none_or(|until| Instant::now() < until)
    }

    /// A client that sends nothing but reads while this process does not lead.
    pub fn guard(&self, client: &Client) -> Client {
        let (leadership, inner) = (self.clone(), client.clone());
        let send = move |request: http::Request<Body>| {
            let (leadership, inner) = (leadership.clone(), inner.clone());
            async move {
                if request.method() != http::Method::GET && !leadership.holds() {
                    return Err(tower::BoxError::from("this process is not the leader, and so writes nothing"));
                }
                Ok(inner.send(request).await?)
            }
        };
        Client::new(tower::service_fn(send), client.default_namespace())
    }
}
