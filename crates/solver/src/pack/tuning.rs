//! How one attempt at a packing spends its work.

#[derive(Clone, Copy)]
pub struct Tuning {
    /// Sweeps for new patterns in the first LP, and in each later one.
    pub sweeps: [usize; 2],
    /// An LP stops once it is proven to be within this share of the whole plan's price.
    pub slack: f64,
    /// The share of the LP's total cost that is spent before it is solved again.
    pub round_share: f64,
    pub polish_passes: usize,
    /// The pods are running ones that would be moved, so they take existing room only where they pack well.
    pub repacks: bool,
    /// Whether nodes are kept small enough for other types to stand in. A shortlist has no such types.
    pub keeps_fallbacks: bool,
    pub spreading: Spreading,
}

/// Whether a workload's replicas are kept on two nodes and in two zones.
#[derive(Clone, Copy, PartialEq)]
pub enum Spreading {
    Off,
    /// Unless a pod would then get no node.
    Preferred,
    Required,
}

impl Tuning {
    const DEFAULT: Self = Self {
        sweeps: [10, 2],
        slack: 0.002,
        round_share: 0.3,
        polish_passes: 2,
        repacks: false,
        keeps_fallbacks: true,
        spreading: Spreading::Preferred,
    };

    /// The attempts for an effort. From 1 on, each list extends the one before, so more effort never costs more.
    pub fn for_effort(effort: u32) -> Vec<Self> {
        if effort == 0 {
            return vec![Self { sweeps: [2, 1], slack: 0.01, round_share: 0.5, polish_passes: 0, ..Self::DEFAULT }];
        }
        // Rounding decides the tail, so attempts that differ only a little still end in different places.
        let deeper = (1..effort as usize).map(|step| Self {
            sweeps: [10 + 6 * step, 2 + step % 5],
            slack: 0.002 / (1 + step) as f64,
            round_share: [0.1, 0.2, 0.15, 0.35][step % 4],
            polish_passes: 6,
            ..Self::DEFAULT
        });
        std::iter::once(Self::DEFAULT).chain(deeper).collect()
    }
}
