//! The pods on a node, with summaries that answer most queries without reading each pod.

use std::hash::BuildHasher;
use std::ops::Deref;
use std::sync::Arc;

use crate::{Labels, Name, Resources, Selector, Shape};

#[derive(Clone, Debug)]
pub struct Resident {
    pub shape: Arc<Shape>,
    /// Being deleted: it still takes room and repels, but no longer counts towards spread.
    pub terminating: bool,
}

/// A pod's workload goes into the sketch as if it were this label.
static WORKLOAD: Name = Name::new_static("$workload");

/// A label, as two positions in a [`Sketch`].
#[derive(Clone, Copy)]
struct Mark([usize; 2]);

impl Mark {
    fn of((key, value): (&Name, &Name)) -> Self {
        let hash = rustc_hash::FxBuildHasher.hash_one((key, value)) as usize;
        Self([hash % Sketch::BITS, hash / Sketch::BITS % Sketch::BITS])
    }
}

/// A Bloom filter of labels: it may report one that is absent, and never misses one that is present.
#[derive(Clone, Debug, Default)]
struct Sketch([u64; Sketch::BITS / 64]);

impl Sketch {
    const BITS: usize = 1024;

    fn add(&mut self, mark: Mark) {
        for bit in &mark.0 {
            self.0[bit / 64] |= 1 << (bit % 64);
        }
    }

    fn absorb(&mut self, other: &Self) {
        for (word, other) in self.0.iter_mut().zip(other.0) {
            *word |= other;
        }
    }

    fn has_any(&self, marks: &[Mark]) -> bool {
        marks.iter().any(|mark| mark.0.iter().all(|bit| self.0[bit / 64] >> (bit % 64) & 1 == 1))
    }
}

fn anchor_marks(selector: &Selector) -> impl Iterator<Item = Vec<Mark>> {
    selector.anchors().map(|(key, values)| values.iter().map(|value| Mark::of((key, value))).collect())
}

#[derive(Clone, Debug, Default)]
pub struct Residents {
    list: Vec<Resident>,
    requested: Resources,
    labels: Sketch,
    /// For each anti-affinity term, labels of which every pod that it selects has one.
    avoided: Sketch,
    /// Some term has no such labels.
    may_avoid_any: bool,
}

impl Residents {
    pub fn push(&mut self, resident: Resident) {
        let shape = &resident.shape;
        self.requested.add_all(&shape.requests, 1);
        for label in shape.labels.iter() {
            self.labels.add(Mark::of(label));
        }
        if let Some(workload) = &shape.replica_of {
            self.labels.add(Mark::of((&WORKLOAD, workload)));
        }
        for term in shape.anti_affinity.iter().chain(shape.preferred_anti_affinity.iter().map(|p| &p.term)) {
            match anchor_marks(&term.selector).next() {
                Some(marks) => {
                    for mark in marks {
                        self.avoided.add(mark);
                    }
                }
                None => self.may_avoid_any = true,
            }
        }
        self.list.push(resident);
    }

    /// No pods, but a summary that passes every test which any of these passes.
    pub fn overview<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        all.fold(Self::default(), |mut overview, one| {
            overview.labels.absorb(&one.labels);
            overview.avoided.absorb(&one.avoided);
            overview.may_avoid_any |= one.may_avoid_any;
            overview
        })
    }

    pub fn requested(&self) -> &Resources {
        &self.requested
    }

    /// A test that is false only for a node with no pod that the selector matches.
    pub fn may_match(selector: &Selector) -> impl Fn(&Self) -> bool + use<> {
        let anchors: Vec<_> = anchor_marks(selector).collect();
        move |residents| anchors.iter().all(|marks| residents.labels.has_any(marks))
    }

    /// A test that is false only for a node with no replica of these workloads.
    pub fn may_run<'w, W: Iterator<Item = &'w Name>>(workloads: W) -> impl Fn(&Self) -> bool + use<W> {
        let marks: Vec<_> = workloads.map(|workload| Mark::of((&WORKLOAD, workload))).collect();
        move |residents| residents.labels.has_any(&marks)
    }

    /// A test that is false only for a node with no pod that has anti-affinity to these labels.
    pub fn may_avoid(labels: &Labels) -> impl Fn(&Self) -> bool + use<> {
        let marks: Vec<_> = labels.iter().map(Mark::of).collect();
        move |residents| residents.may_avoid_any || residents.avoided.has_any(&marks)
    }
}

impl Deref for Residents {
    type Target = [Resident];

    fn deref(&self) -> &[Resident] {
        &self.list
    }
}

impl FromIterator<Resident> for Residents {
    fn from_iter<I: IntoIterator<Item = Resident>>(all: I) -> Self {
        let mut residents = Self::default();
        for resident in all {
            residents.push(resident);
        }
        residents
    }
}
