//! Pairs messages with receives in MPI's non-overtaking order, in constant time at any depth.
//!
//! Traffic that arrives in the order in which it is asked for is matched at the front of a queue
//! and never hashed. Only a miss there indexes the entries that no index holds yet.

mod queue;

pub(crate) use queue::Place;
use queue::{Key, Queue};

/// A message's source and tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub source: u32,
    pub tag: u64,
}

/// What a receive asks for. `None` takes any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub source: Option<u32>,
    pub tag: Option<u64>,
}

const ANY_SOURCE: usize = 1;
const ANY_TAG: usize = 2;

impl Label {
    /// The key of the pattern of this class that matches the label.
    #[inline]
    fn key(self, class: usize) -> Key {
        let source = if class & ANY_SOURCE == 0 { self.source } else { 0 };
        ((class as u64) << 32 | u64::from(source), if class & ANY_TAG == 0 { self.tag } else { 0 })
    }
}

impl Pattern {
    #[inline]
    pub fn matches(self, label: Label) -> bool {
        self.source.is_none_or(|source| source == label.source)
            && self.tag.is_none_or(|tag| tag == label.tag)
    }

    /// Which of its parts are wildcards.
    #[inline]
    fn class(self) -> usize {
        usize::from(self.source.is_none()) * ANY_SOURCE + usize::from(self.tag.is_none()) * ANY_TAG
    }

    fn key(self) -> Key {
        Label { source: self.source.unwrap_or(0), tag: self.tag.unwrap_or(0) }.key(self.class())
    }
}

struct Posted<R> {
    pattern: Pattern,
    serial: u64,
    receive: R,
}

/// The posted receives `R` and the unexpected messages `M` of one matching space.
pub(crate) struct Matcher<R, M> {
    posted: Queue<Posted<R>, 1>,
    posted_by_class: [u32; 4],
    serial: u64,
    /// Indexed by pattern class. The class that takes anything is served by the front.
    unexpected: Queue<(Label, M), 3>,
}

impl<R, M> Default for Matcher<R, M> {
    fn default() -> Self {
        Self { posted: Queue::new(), posted_by_class: [0; 4], serial: 0, unexpected: Queue::new() }
    }
}

impl<R, M> Matcher<R, M> {
    /// Queues a receive for which [`Matcher::find`] has found no message.
    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, receive: R) -> Place {
        self.serial += 1;
        self.posted_by_class[pattern.class()] += 1;
        self.posted.push(Posted { pattern, serial: self.serial, receive })
    }

    #[inline(always)]
    pub fn unpost(&mut self, place: Place) -> R {
        let posted = self.posted.remove(place, |posted, _| posted.pattern.key());
        self.posted_by_class[posted.pattern.class()] -= 1;
        posted.receive
    }

    /// Takes the oldest receive that wants a message.
    #[inline(always)]
    pub fn take_receive(&mut self, label: Label) -> Option<R> {
        let front = self.posted.front()?;
        let in_order = self.posted.get(front).pattern.matches(label);
        let place = if in_order { front } else { self.search_posted(label)? };
        Some(self.unpost(place))
    }

    fn search_posted(&mut self, label: Label) -> Option<Place> {
        let mut oldest: Option<Place> = None;
        for class in (0..4).filter(|&class| self.posted_by_class[class] > 0) {
            let found = self.posted.find(0, label.key(class), |posted, _| posted.pattern.key());
            oldest = oldest.into_iter().chain(found).min_by_key(|&at| self.posted.get(at).serial);
        }
        oldest
    }

    /// Queues a message for which [`Matcher::take_receive`] has found no receive.
    #[inline]
    pub fn keep(&mut self, label: Label, message: M) -> Place {
        self.unexpected.push((label, message))
    }

    /// The oldest message that a pattern wants.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<Place> {
        let front = self.unexpected.front()?;
        if pattern.matches(self.unexpected.get(front).0) {
            return Some(front);
        }
        self.unexpected.find(pattern.class(), pattern.key(), |(label, _), class| label.key(class))
    }

    pub fn message(&self, place: Place) -> &(Label, M) {
        self.unexpected.get(place)
    }

    #[inline]
    pub fn take_message(&mut self, place: Place) -> (Label, M) {
        self.unexpected.remove(place, |(label, _), class| label.key(class))
    }

    #[inline]
    pub fn has_receives(&self) -> bool {
        self.posted.front().is_some()
    }

    #[inline]
    pub fn oldest_message(&self) -> Option<Place> {
        self.unexpected.front()
    }
}
