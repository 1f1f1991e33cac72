//! Azure's token buckets, and which calls draw on which.

use tonnage_transport::rate_limit::Rate;

/// Sovereign clouds may still allow only 12,000 reads and 1,200 writes in an hour.
const READS: Rate = rate(250.0, 200.0);
const WRITES: Rate = rate(200.0, 20.0);

const fn rate(burst: f64, per_minute: f64) -> Rate {
    Rate { burst, per_minute }
}

/// The kinds of call that Azure throttles apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Resize,
    Delete,
    GetSet,
    ListSets,
    ListUniform,
    ListFlexible,
    Poll,
    Usages,
    Sizes,
}

impl Call {
    /// For one resource, and for the subscription under a name that calls may share.
    fn rates(self) -> (Option<Rate>, (Self, Rate)) {
        match self {
            Self::Resize => (Some(rate(12.0, 4.0)), (self, rate(375.0, 125.0))),
            Self::Delete => (None, (self, rate(1500.0, 500.0))),
            Self::GetSet => (Some(rate(36.0, 12.0)), (self, rate(2400.0, 800.0))),
            Self::ListSets => (None, (self, rate(1080.0, 360.0))),
            Self::ListUniform => (Some(rate(30.0, 10.0)), (Self::ListSets, rate(1080.0, 360.0))),
            Self::ListFlexible => (None, (self, rate(900.0, 300.0))),
            Self::Poll => (Some(rate(45.0, 15.0)), (self, rate(15000.0, 5000.0))),
            Self::Usages | Self::Sizes => (None, (self, READS)),
        }
    }

    pub fn buckets(self, resource: &str) -> Vec<(Bucket, Rate)> {
        let (of_resource, (shared, of_subscription)) = self.rates();
        let is_write = matches!(self, Self::Resize | Self::Delete);
        let mut buckets = vec![
            (Bucket::Subscription(shared), of_subscription),
            (Bucket::Identity { is_write }, if is_write { WRITES } else { READS }),
        ];
        if let Some(rate) = of_resource {
            buckets.push((Bucket::Resource(self, resource.into()), rate));
        }
        buckets
    }
}

#[derive(PartialEq, Eq, Hash)]
pub enum Bucket {
    Resource(Call, String),
    Subscription(Call),
    Identity { is_write: bool },
}
