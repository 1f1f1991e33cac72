//! Shorthands for drawing.

use fastrand::Rng;

pub fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
