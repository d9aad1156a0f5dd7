//! Finds the address ranges that contain a given one. Ranges may overlap, nest and repeat.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ranges are grouped by the power of two of their length, their *class*. A range of one class can
/// contain an address only if it starts less than twice that power before it, so a search skips
/// all that lies further away.
#[derive(Default)]
pub(super) struct RangeIndex<T> {
    /// Each range's end and value, by its class, its start and a serial number.
    ranges: BTreeMap<(u32, usize, u64), (usize, T)>,
    /// A bit for each class that has ranges.
    classes: usize,
    inserted: u64,
}

impl<T> RangeIndex<T> {
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn insert(&mut self, range: Range<usize>, value: T) {
        let class = class_of(&range);
        self.classes |= 1 << class;
        self.inserted += 1;
        self.ranges.insert((class, range.start, self.inserted), (range.end, value));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.ranges.retain(|_, (_, value)| keep(value));
        self.classes = self.ranges.keys().fold(0, |classes, (class, ..)| classes | 1 << class);
    }

    /// The first answer that `choose` gives for a range that contains `wanted`. Ranges of a higher
    /// class are asked first.
    #[inline]
    pub fn find<R>(
        &self,
        wanted: Range<usize>,
        mut choose: impl FnMut(&T) -> Option<R>,
    ) -> Option<R> {
        let mut classes = self.classes & usize::MAX << class_of(&wanted);
        while let Some(class) = classes.checked_ilog2() {
            classes ^= 1 << class;
            let longest = usize::MAX >> (usize::BITS - 1 - class);
            let earliest = wanted.end.saturating_sub(longest);
            let found = (self.ranges.range((class, earliest, 0)..=(class, wanted.start, u64::MAX)))
                .find_map(|(_, (end, value))| (wanted.end <= *end).then(|| choose(value))?);
            if found.is_some() {
                return found;
            }
        }
        None
    }
}

fn class_of(range: &Range<usize>) -> u32 {
    range.len().max(1).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_ranges_that_contain_another_are_found_widest_class_first() {
        let all = |limit| {
            (0..limit).flat_map(move |start| (start + 1..=limit).map(move |end| start..end))
        };
        let mut kept = Vec::from_iter(all(20).chain(all(6)).chain(std::iter::once(3..usize::MAX)));
        let mut index = RangeIndex::default();
        kept.iter().for_each(|range| index.insert(range.clone(), range.clone()));
        let keep =
            |range: &Range<usize>| range.end.is_multiple_of(3) && !(4..8).contains(&range.len());
        kept.retain(keep);
        index.retain(keep);
        for wanted in all(22) {
            let mut found = Vec::new();
            index.find(wanted.clone(), |range| {
                found.push(range.clone());
                None::<()>
            });
            assert!(found.iter().rev().map(class_of).is_sorted());
            let contains =
                |range: &Range<usize>| range.start <= wanted.start && wanted.end <= range.end;
            assert!(found.iter().all(contains), "{wanted:?}");
            assert_eq!(found.len(), kept.iter().filter(|range| contains(range)).count());
        }
    }
}
