//! A set of small numbers, such as offerings or nodes.
//!
//! It stores only the words from its first member to its last. The offerings of one pool or labelling are numbered
//! in a row, so with a thousand pools a pod that may use one still has a short mask.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

const BITS: usize = u64::BITS as usize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mask {
    /// The number of the first stored word. Zero for the empty set.
    first: usize,
    /// Neither the first nor the last is zero, so equal sets compare equal.
    words: SmallVec<[u64; 2]>,
}

fn members(words: impl Iterator<Item = (usize, u64)>) -> impl Iterator<Item = usize> {
    words.flat_map(|(at, mut word)| {
        std::iter::from_fn(move || {
            let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
            word &= word - 1;
            Some(at * BITS + bit)
        })
    })
}

impl Mask {
    pub fn of_ranges(ranges: impl Iterator<Item = Range<usize>> + Clone) -> Self {
        let ranges = ranges.filter(|range| !range.is_empty());
        let Some(all) = ranges.clone().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
            return Self::default();
        };
        let mut mask = Self::default();
        mask.cover(all.start / BITS..all.end.div_ceil(BITS));
        for Range { mut start, end } in ranges {
            while start < end {
                let count = (BITS - start % BITS).min(end - start);
                mask.words[start / BITS - mask.first] |= u64::MAX >> (BITS - count) << (start % BITS);
                start += count;
            }
        }
        mask
    }

    pub fn of_range(range: Range<usize>) -> Self {
        Self::of_ranges(std::iter::once(range))
    }

    fn span(&self) -> Range<usize> {
        self.first..self.first + self.words.len()
    }

    /// How much work a pass over it takes.
    pub fn extent(&self) -> usize {
        self.words.len()
    }

    /// Makes room for these words. The caller sets a bit in the first and the last.
    fn cover(&mut self, span: Range<usize>) {
        if self.words.is_empty() {
            self.first = span.start;
        } else if span.start < self.first {
            self.words.insert_from_slice(0, &vec![0; self.first - span.start]);
            self.first = span.start;
        }
        if span.end > self.span().end {
            self.words.resize(span.end - self.first, 0);
        }
    }

    fn trim(&mut self) {
        self.words.truncate(self.words.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1));
        let zeros = self.words.iter().take_while(|word| **word == 0).count();
        if zeros > 0 {
            self.words.drain(..zeros);
        }
        self.first = if self.words.is_empty() { 0 } else { self.first + zeros };
    }

    /// The number of the first word that both store, and from there on the words of each.
    fn overlap<'m>(&'m self, other: &'m Self) -> (usize, &'m [u64], &'m [u64]) {
        let (start, end) = (self.first.max(other.first), self.span().end.min(other.span().end));
        let part = |mask: &'m Self| if start < end { &mask.words[start - mask.first..end - mask.first] } else { &[] };
        (start, part(self), part(other))
    }

    #[inline]
    pub fn contains(&self, member: usize) -> bool {
        self.words.get((member / BITS).wrapping_sub(self.first)).is_some_and(|word| word >> (member % BITS) & 1 == 1)
    }

    #[inline]
    pub fn insert(&mut self, member: usize) {
        let at = member / BITS;
        if !self.span().contains(&at) {
            self.cover(at..at + 1);
        }
        self.words[at - self.first] |= 1 << (member % BITS);
    }

    pub fn remove(&mut self, member: usize) {
        if let Some(word) = self.words.get_mut((member / BITS).wrapping_sub(self.first)) {
            *word &= !(1 << (member % BITS));
            self.trim();
        }
    }

    pub fn is_clear(&self) -> bool {
        self.words.is_empty()
    }

    pub fn count(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// In rising order.
    pub fn ones(&self) -> impl Iterator<Item = usize> {
        members((self.first..).zip(self.words.iter().copied()))
    }

    /// From its least member to just past its greatest.
    pub fn bounds(&self) -> Range<usize> {
        let (Some(low), Some(high)) = (self.words.first(), self.words.last()) else { return 0..0 };
        self.first * BITS + low.trailing_zeros() as usize..self.span().end * BITS - high.leading_zeros() as usize
    }

    /// The least member that is at least `from`.
    pub fn next_from(&self, from: usize) -> Option<usize> {
        let skipped = (from / BITS).saturating_sub(self.first);
        let words = (self.first + skipped..).zip(self.words.get(skipped..)?.iter().copied());
        members(words.map(|(at, word)| (at, if at == from / BITS { word & u64::MAX << (from % BITS) } else { word })))
            .next()
    }

    pub fn filtered(&self, mut keeps: impl FnMut(usize) -> bool) -> Self {
        let mut kept = Self { first: self.first, words: smallvec![0; self.words.len()] };
        for member in self.ones() {
            kept.words[member / BITS - self.first] |= u64::from(keeps(member)) << (member % BITS);
        }
        kept.trim();
        kept
    }

    pub fn intersection<'m>(&'m self, other: &'m Self) -> impl Iterator<Item = usize> {
        let (first, words, others) = self.overlap(other);
        members((first..).zip(words.iter().zip(others).map(|(a, b)| a & b)))
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        let (_, words, others) = self.overlap(other);
        words.iter().zip(others).all(|(a, b)| a & b == 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        let (_, words, others) = self.overlap(other);
        words.len() == self.words.len() && words.iter().zip(others).all(|(a, b)| a & !b == 0)
    }

    pub fn intersect_with(&mut self, other: &Self) {
        *self = intersect(self, other);
    }

    pub fn union_with(&mut self, other: &Self) {
        if !other.is_clear() {
            self.cover(other.span());
            for (word, other) in self.words[other.first - self.first..].iter_mut().zip(&other.words) {
                *word |= other;
            }
        }
    }

    pub fn difference_with(&mut self, other: &Self) {
        let (start, end) = (self.first.max(other.first), self.span().end.min(other.span().end));
        if start < end {
            let ours = &mut self.words[start - self.first..end - self.first];
            for (word, other) in ours.iter_mut().zip(&other.words[start - other.first..]) {
                *word &= !other;
            }
            self.trim();
        }
    }
}

pub fn intersect(left: &Mask, right: &Mask) -> Mask {
    let (first, left, right) = left.overlap(right);
    let mut both = Mask { first, words: left.iter().zip(right).map(|(a, b)| a & b).collect() };
    both.trim();
    both
}

pub fn mask_of(len: usize, member: impl FnMut(usize) -> bool) -> Mask {
    Mask::of_range(0..len).filtered(member)
}

impl Extend<usize> for Mask {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, members: I) {
        for member in members {
            self.insert(member);
        }
    }
}

impl FromIterator<usize> for Mask {
    fn from_iter<I: IntoIterator<Item = usize>>(members: I) -> Self {
        let mut mask = Self::default();
        mask.extend(members);
        mask
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn draw(random: &mut fastrand::Rng) -> (Mask, BTreeSet<usize>) {
        let starts = (0..random.usize(..4)).map(|_| random.usize(..400)).collect::<Vec<_>>();
        let ranges = starts.into_iter().map(|start| start..start + random.usize(..140)).collect::<Vec<_>>();
        (Mask::of_ranges(ranges.iter().cloned()), ranges.into_iter().flatten().collect())
    }

    #[test]
    fn it_behaves_as_a_set_and_equal_sets_compare_equal() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let ((a, plain_a), (b, plain_b), member) = (draw(&mut random), draw(&mut random), random.usize(..600));
            let same = |mask: Mask, set: BTreeSet<usize>| {
                assert!(mask.ones().eq(set.iter().copied()) && mask.count() == set.len());
                assert_eq!(mask, set.into_iter().rev().collect());
            };
            let edited = |edit: &dyn Fn(&mut Mask)| {
                let mut copy = a.clone();
                edit(&mut copy);
                copy
            };
            same(intersect(&a, &b), &plain_a & &plain_b);
            same(a.intersection(&b).collect(), &plain_a & &plain_b);
            same(a.filtered(|bit| b.contains(bit)), &plain_a & &plain_b);
            same(edited(&|a| a.union_with(&b)), &plain_a | &plain_b);
            same(edited(&|a| a.difference_with(&b)), &plain_a - &plain_b);
            same(edited(&|a| a.remove(member)), &plain_a - &[member].into());
            assert_eq!(a.bounds(), plain_a.first().zip(plain_a.last()).map_or(0..0, |(low, high)| *low..high + 1));
            assert_eq!(a.is_subset(&b), plain_a.is_subset(&plain_b));
            assert_eq!(a.is_disjoint(&b), plain_a.is_disjoint(&plain_b));
            assert_eq!(a.next_from(member), plain_a.range(member..).next().copied());
        }
    }

    #[test]
    fn its_size_does_not_depend_on_where_its_members_lie() {
        assert_eq!(intersect(&Mask::of_range(0..1 << 20), &Mask::of_range(640_000..640_128)).extent(), 2);
    }
}
