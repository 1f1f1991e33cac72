//! The Vertical Pod Autoscaler's feature gates.

/// Each is off unless named.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gates {
    pub per_vpa_config: bool,
    pub cpu_startup_boost: bool,
    pub in_place: bool,
}

impl Gates {
    pub const ALL: Self = Self { per_vpa_config: true, cpu_startup_boost: true, in_place: true };
}
