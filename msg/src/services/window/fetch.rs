//! Collects the earlier values that an atomic update fetches. One call at a time waits for them.

use tautline_core::{Result, Violation};

/// How many words a card is asked to update at once.
pub(crate) const WORDS_AT_ONCE: usize = 32;

/// The results of a card's atomic operations.
#[derive(Default)]
pub(crate) struct FetchedWords {
    words: [u64; WORDS_AT_ONCE],
    missing: usize,
}

impl FetchedWords {
    pub(super) fn expect_one(&mut self) {
        self.missing += 1;
    }

    pub(super) fn on_word(&mut self, index: usize, earlier: u64) {
        self.words[index] = earlier;
        self.missing -= 1;
    }

    pub fn is_complete(&self) -> bool {
        self.missing == 0
    }

    pub fn words(&self) -> [u64; WORDS_AT_ONCE] {
        self.words
    }
}

/// The payloads of a target's `Fetched` frames.
#[derive(Default)]
pub(crate) struct FetchedBytes {
    target: usize,
    bytes: Vec<u8>,
    expected: usize,
}

impl FetchedBytes {
    #[inline]
    pub fn expect(&mut self, target: usize, len: usize) {
        self.bytes.clear();
        (self.target, self.expected) = (target, len);
    }

    pub(super) fn on_fetched(&mut self, from: usize, bytes: &[u8]) -> Result<(), Violation> {
        if from != self.target || self.bytes.len() + bytes.len() > self.expected {
            return Err("it sent values that were not fetched");
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.bytes.len() == self.expected
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
