//! Time, which a test can move by hand so that an hour of calls takes seconds.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A moment, as the time since its clock was made.
pub type Moment = Duration;

#[derive(Clone)]
pub enum Clock {
    Real(Instant),
    /// Only sleeping moves it, and takes no time.
    Manual(Arc<Mutex<Moment>>),
}

impl Clock {
    pub fn now(&self) -> Moment {
        match self {
            Self::Real(start) => start.elapsed(),
            Self::Manual(now) => *now.lock(),
        }
    }

    pub async fn sleep(&self, span: Duration) {
        match self {
            Self::Real(_) => tokio::time::sleep(span).await,
            Self::Manual(now) => *now.lock() += span,
        }
    }
}

impl backon::Sleeper for Clock {
    type Sleep = Pin<Box<dyn Future<Output = ()> + Send>>;

    fn sleep(&self, span: Duration) -> Self::Sleep {
        let clock = self.clone();
        Box::pin(async move { Clock::sleep(&clock, span).await })
    }
}
