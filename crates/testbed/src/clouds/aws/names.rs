//! What the account and its cluster are called.

pub const REGION: &str = "us-east-1";
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
pub const CLUSTER: &str = "demo";
pub const ROLE: &str = "KarpenterNodeRole-demo";
pub const QUEUE: &str = "demo";
pub const ACCESS_KEY: &str = "stand-in-key";
pub const SECRET_KEY: &str = "stand-in~s3cret+value";
