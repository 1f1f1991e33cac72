//! Azure's token buckets.

use std::collections::HashMap;
use std::time::Duration;

use super::Call;

/// The tokens in each, and as of when.
#[derive(Default)]
pub struct Throttle(HashMap<String, (f64, Duration)>);

impl Throttle {
    /// Returns the tokens left in the tightest bucket, or the seconds until there is one.
    pub fn admit(&mut self, call: Call, resource: &str, now: Duration) -> Result<u32, u64> {
        let (of_resource, (policy, size, refill)) = match call {
            Call::Resize => (Some((12.0, 4.0)), ("resize", 375.0, 125.0)),
            Call::Delete => (None, ("delete", 1500.0, 500.0)),
            Call::GetSet => (Some((36.0, 12.0)), ("get", 2400.0, 800.0)),
            Call::ListSets => (None, ("list", 1080.0, 360.0)),
            Call::ListUniform => (Some((30.0, 10.0)), ("list", 1080.0, 360.0)),
            Call::ListFlexible => (None, ("flexible", 900.0, 300.0)),
            Call::Poll => (Some((45.0, 15.0)), ("poll", 15000.0, 5000.0)),
            Call::Sizes | Call::Usages => (None, ("other", 1e6, 1e6)),
            Call::Token | Call::Prices => return Ok(1),
        };
        let identity = if call.is_write() { ("writes", 200.0, 600.0) } else { ("reads", 250.0, 1500.0) };
        let shared = [(policy, size, refill), identity].map(|(name, size, refill)| (name.to_owned(), size, refill));
        let buckets: Vec<_> = shared
            .into_iter()
            .chain(of_resource.map(|(size, refill)| (format!("{call:?} {resource}"), size, refill)))
            .collect();
        let mut least = f64::MAX;
        for (name, size, refill) in &buckets {
            let (tokens, since) = self.0.entry(name.clone()).or_insert((*size, now));
            (*tokens, *since) = (size.min(*tokens + (now - *since).as_secs_f64() * refill / 60.0), now);
            if *tokens < 1.0 {
                return Err(((1.0 - *tokens) * 60.0 / refill).ceil() as u64);
            }
            least = least.min(*tokens - 1.0);
        }
        for (name, ..) in buckets {
            self.0.entry(name).and_modify(|(tokens, _)| *tokens -= 1.0);
        }
        Ok(least as u32)
    }
}
