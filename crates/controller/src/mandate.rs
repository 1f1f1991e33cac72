//! The right to write. A leader has it for a while after each renewal of its Lease, and a dry run's client never does.

use std::sync::Arc;
use std::time::Instant;

use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tower::BoxError;

/// Until when no other process can have become the leader. `None` if there is no election.
#[derive(Clone, Default)]
pub struct Mandate(Arc<Mutex<Option<Instant>>>);

impl Mandate {
    pub fn lapsed() -> Self {
        Self(Arc::new(Mutex::new(Some(Instant::now()))))
    }

    pub(crate) fn set(&self, until: Option<Instant>) {
        *self.0.lock() = until;
    }

    pub(crate) fn holds(&self) -> bool {
        self.0.lock().is_none_or(|until| Instant::now() < until)
    }

    /// A client that sends nothing but reads while the mandate has lapsed.
    pub fn guard(&self, client: &Client) -> Client {
        let (mandate, inner) = (self.clone(), client.clone());
        let send = move |request: http::Request<Body>| {
            let (mandate, inner) = (mandate.clone(), inner.clone());
            async move {
                if request.method() != http::Method::GET && !mandate.holds() {
                    return Err(BoxError::from("this process has no mandate to write"));
                }
                Ok(inner.send(request).await?)
            }
        };
        Client::new(tower::service_fn(send), client.default_namespace())
    }
}
