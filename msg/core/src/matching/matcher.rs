//! Pairs messages with receives in MPI's non-overtaking order, in constant time at any depth.
//!
//! Traffic that arrives in the order in which it is asked for is matched at the front of a queue
//! and never hashed. Only a miss there indexes the entries that no index holds yet.

use super::queue::{Key, Keyed, Place, Queue};
use crate::types::OutOfMemory;

/// A message's source and tag, and its place in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The sender's rank.
    pub source: u32,
    pub tag: u64,
    /// Higher for a message that came later. Matching does not look at it.
    pub serial: u64,
}

/// What a receive asks for. `None` takes any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// The sender's rank.
    pub source: Option<u32>,
    pub tag: Option<u64>,
}

const ANY_SOURCE: usize = 1;
const ANY_TAG: usize = 2;
const CLASSES: usize = 4;

impl Label {
    /// The label as matching sees it, if only these bits of a tag count.
    #[inline(always)]
    pub fn masked(self, tag_mask: u64) -> Self {
        Self { tag: self.tag & tag_mask, ..self }
    }

    /// The key of the pattern of this class that matches the label.
    #[inline]
    fn key(self, class: usize) -> Key {
        let source = if class & ANY_SOURCE == 0 { self.source } else { 0 };
        ((class as u64) << 32 | u64::from(source), if class & ANY_TAG == 0 { self.tag } else { 0 })
    }
}

impl Pattern {
    #[inline]
    pub(crate) fn matches(self, label: Label) -> bool {
        self.source.is_none_or(|source| source == label.source)
            && self.tag.is_none_or(|tag| tag == label.tag)
    }

    /// Which parts of the pattern are wildcards.
    #[inline]
    fn class(self) -> usize {
        usize::from(self.source.is_none()) * ANY_SOURCE + usize::from(self.tag.is_none()) * ANY_TAG
    }

    #[inline(always)]
    fn key(self) -> Key {
        let (source, tag) = (self.source.unwrap_or(0), self.tag.unwrap_or(0));
        Label { source, tag, serial: 0 }.key(self.class())
    }
}

struct Posted<R> {
    /// The key of the receive's pattern.
    key: Key,
    serial: u64,
    receive: R,
}

impl<R> Posted<R> {
    #[inline(always)]
    fn class(&self) -> usize {
        (self.key.0 >> 32) as usize % CLASSES
    }
}

impl<R> Keyed for Posted<R> {
    fn key(&self, _: usize, _: u64) -> Key {
        self.key
    }
}

impl<M> Keyed for (Label, M) {
    #[inline(always)]
    fn key(&self, class: usize, tag_mask: u64) -> Key {
        self.0.masked(tag_mask).key(class)
    }
}

/// The posted receives `R` and the unexpected messages `M` of one matching space.
pub struct Matcher<R, M> {
    posted: Queue<Posted<R>, 1>,
    /// How many posted receives have a wildcard.
    wildcards: u32,
    serial: u64,
    /// Indexed by pattern class. The class that takes anything is served by the front.
    unexpected: Queue<(Label, M), 3>,
}

impl<R, M> Matcher<R, M> {
    /// A matcher that sees only these bits of a message's tag. Patterns must have no others set.
    pub fn masked(tag_mask: u64) -> Self {
        let (posted, unexpected) = (Queue::new(tag_mask), Queue::new(tag_mask));
        Self { posted, wildcards: 0, serial: 0, unexpected }
    }

    /// Checks that there is memory for the next [`Matcher::keep`].
    #[inline(always)]
    pub(crate) fn admit_message(&self) -> Result<(), OutOfMemory> {
        self.unexpected.admit()
    }

    /// Queues a receive for which [`Matcher::find`] has found no message.
    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, receive: R) -> Place {
        self.serial += 1;
        self.wildcards += u32::from(pattern.class() != 0);
        self.posted.push(Posted { key: pattern.key(), serial: self.serial, receive }).0
    }

    #[inline(always)]
    pub(crate) fn unpost(&mut self, place: Place) -> R {
        let posted = self.posted.remove(place);
        self.wildcards -= u32::from(posted.class() != 0);
        posted.receive
    }

    /// Takes the oldest receive that wants a message.
    #[inline(always)]
    pub fn take_receive(&mut self, label: Label) -> Option<R> {
        let label = label.masked(self.posted.tag_mask());
        if let Some(posted) = self.posted.pop_unindexed_if(|posted| posted.key == label.key(0)) {
            return Some(posted.receive);
        }
        let front = self.posted.front()?;
        let place = match self.posted.get(front) {
            posted if posted.key == label.key(0) => front,
            _ if self.wildcards > 0 => {
                self.search_with_wildcards(front, label.source, label.tag)?
            }
            _ if self.posted.has_several() => self.posted.find(0, label.key(0))?,
            _ => return None,
        };
        Some(self.unpost(place))
    }

    /// Takes the label in parts, so that the caller can keep it in registers.
    #[inline(never)]
    fn search_with_wildcards(&mut self, front: Place, source: u32, tag: u64) -> Option<Place> {
        let label = Label { source, tag, serial: 0 };
        let first = self.posted.get(front);
        if first.key == label.key(first.class()) {
            return Some(front);
        }
        let mut oldest: Option<Place> = None;
        for class in 0..if self.posted.has_several() { CLASSES } else { 0 } {
            let found = self.posted.find(0, label.key(class));
            oldest = oldest.into_iter().chain(found).min_by_key(|&at| self.posted.get(at).serial);
        }
        oldest
    }

    /// Queues a message for which [`Matcher::take_receive`] has found no receive.
    #[inline]
    pub fn keep(&mut self, label: Label, message: M) -> Place {
        self.keep_with(label, message, |_| {})
    }

    /// As [`Matcher::keep`], but `complete` fills the message in where it lies, which saves a copy.
    #[inline(always)]
    pub fn keep_with(&mut self, label: Label, blank: M, complete: impl FnOnce(&mut M)) -> Place {
        let (place, (_, message)) = self.unexpected.push((label, blank));
        complete(message);
        place
    }

    /// Queues a message that had been taken, ahead of all that arrived after it.
    pub fn put_back(&mut self, label: Label, message: M) -> Place {
        self.unexpected.insert((label, message), |(label, _)| label.serial)
    }

    /// The oldest message that a pattern wants.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<Place> {
        let front = self.unexpected.front()?;
        if pattern.matches(self.unexpected.get(front).0.masked(self.unexpected.tag_mask())) {
            return Some(front);
        }
        match pattern.class() {
            _ if !self.unexpected.has_several() => None,
            0 => self.unexpected.find(0, pattern.key()),
            class => self.find_by_wildcard(class, pattern.key()),
        }
    }

    #[inline(never)]
    fn find_by_wildcard(&mut self, class: usize, key: Key) -> Option<Place> {
        self.unexpected.find(class, key)
    }

    /// Does now what the next search by source and tag would have to do first.
    pub(crate) fn index_messages(&mut self) {
        self.unexpected.update_index(0);
    }

    #[inline]
    pub fn message(&self, place: Place) -> &(Label, M) {
        self.unexpected.get(place)
    }

    /// Every unexpected message, in no particular order.
    pub fn messages(&self) -> impl Iterator<Item = &M> {
        self.unexpected.iter().map(|(_, message)| message)
    }

    #[inline(always)]
    pub fn take_message(&mut self, place: Place) -> (Label, M) {
        self.unexpected.remove(place)
    }

    #[inline]
    pub(crate) fn has_receives(&self) -> bool {
        self.posted.front().is_some()
    }

    #[inline]
    pub fn oldest_message(&self) -> Option<Place> {
        self.unexpected.front()
    }
}
