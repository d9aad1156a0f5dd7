//! A first-in, first-out queue with `N` lazily built indexes, each from a key to its oldest entry.
//!
//! An index is a hash table whose chains run through the queue's own nodes. A chain holds only the
//! oldest entry of each key, so its length does not depend on how often a key repeats.

use crate::types::{OutOfMemory, admit_unexpected};

pub(super) type Key = (u64, u64);

/// What a queue holds.
pub(super) trait Keyed {
    /// The key in one index, which never changes. Only the bits of `tag_mask` count in a tag.
    fn key(&self, index: usize, tag_mask: u64) -> Key;
}

/// Where an entry is, until it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(u32);

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Links {
    older: u32,
    newer: u32,
}

const UNLINKED: Links = Links { older: NONE, newer: NONE };

/// An entry's place in one index.
#[derive(Clone, Copy)]
struct IndexLinks {
    /// The ring of entries with the same key.
    same_key: Links,
    /// For the oldest entry of a key: the oldest entry of the next key in its bucket.
    chain: u32,
}

struct Node<T, const N: usize> {
    /// `None` in a vacant node, whose `queue.newer` is the next vacant one.
    value: Option<T>,
    queue: Links,
    /// A bit for each index that holds this node.
    indexed: u8,
    index_links: [IndexLinks; N],
}

const OCCUPIED: &str = "a place is not used after its entry has been removed";

impl<T, const N: usize> Node<T, N> {
    #[inline(always)]
    fn value(&self) -> &T {
        self.value.as_ref().expect(OCCUPIED)
    }
}

struct Index {
    /// Empty until the first search, which most queues never see.
    buckets: Box<[u32]>,
    /// The index holds this entry and all older ones.
    newest: u32,
}

impl Index {
    /// Empties the index and gives it more buckets.
    #[cold]
    fn enlarge(&mut self, buckets: usize) {
        *self = Self { buckets: vec![NONE; buckets.next_multiple_of(16)].into(), newest: NONE };
    }

    #[inline(always)]
    fn bucket(&mut self, (first, second): Key) -> &mut u32 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (first.wrapping_mul(GOLDEN).rotate_left(32) ^ second >> 4).wrapping_mul(GOLDEN);
        // The high bits are the ones that depend on all of the key.
        let at = ((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize;
        // Tags often count up or down, so each run of 16 shares a cache line of buckets.
        &mut self.buckets[at ^ (second % 16) as usize]
    }
}

pub(super) struct Queue<T, const N: usize> {
    nodes: Vec<Node<T, N>>,
    vacant: u32,
    front: u32,
    back: u32,
    /// Where the last insertion went. The next is usually close by, so its search starts here.
    inserted: u32,
    indexes: [Index; N],
    tag_mask: u64,
}

impl<T: Keyed, const N: usize> Queue<T, N> {
    pub fn new(tag_mask: u64) -> Self {
        let indexes = std::array::from_fn(|_| Index { buckets: Box::default(), newest: NONE });
        Self {
            nodes: Vec::new(),
            vacant: NONE,
            front: NONE,
            back: NONE,
            inserted: NONE,
            indexes,
            tag_mask,
        }
    }

    #[inline]
    pub fn front(&self) -> Option<Place> {
        (self.front != NONE).then_some(Place(self.front))
    }

    pub fn has_several(&self) -> bool {
        self.front != self.back
    }

    #[inline]
    pub fn get(&self, place: Place) -> &T {
        self.nodes[place.0 as usize].value()
    }

    /// Every entry, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.nodes.iter().filter_map(|node| node.value.as_ref())
    }

    /// Checks the heap if the next push will enlarge the queue, and with it the indexes.
    #[inline(always)]
    pub fn admit(&self) -> Result<(), OutOfMemory> {
        if self.vacant != NONE || self.nodes.len() < self.nodes.capacity() {
            return Ok(());
        }
        admit_unexpected(3 * self.nodes.len() * size_of::<Node<T, N>>())
    }

    pub fn tag_mask(&self) -> u64 {
        self.tag_mask
    }

    #[inline(always)]
    pub fn push(&mut self, value: T) -> (Place, &mut T) {
        if self.vacant == NONE {
            self.grow();
        }
        let (at, back) = (self.vacant, self.back);
        match self.nodes.get_mut(back as usize) {
            Some(back) => back.queue.newer = at,
            None => self.front = at,
        }
        let node = &mut self.nodes[at as usize];
        (self.vacant, self.back) = (node.queue.newer, at);
        node.queue = Links { older: back, newer: NONE };
        // Forgetting the `None` spares a check, and lets the value be built in place.
        std::mem::forget(node.value.replace(value));
        (Place(at), node.value.as_mut().expect(OCCUPIED))
    }

    /// Adds an entry to a queue that is sorted by `age`, behind all whose number is lower.
    pub fn insert(&mut self, value: T, age: impl Fn(&T) -> u64) -> Place {
        let own = age(&value);
        let is_older = |node: &Node<T, N>| age(node.value()) < own;
        let last = self.nodes.get(self.inserted as usize).filter(|node| node.value.is_some());
        let mut newer = if last.is_some_and(is_older) { self.inserted } else { self.front };
        while let Some(node) = self.nodes.get(newer as usize).filter(|node| is_older(node)) {
            newer = node.queue.newer;
        }
        let Place(at) = self.push(value).0;
        self.inserted = at;
        if newer == NONE {
            return Place(at);
        }

        // Move the new entry from the back, where the push has put it, to just before `newer`.
        self.back = self.nodes[at as usize].queue.older;
        self.nodes[self.back as usize].queue.newer = NONE;
        let older = std::mem::replace(&mut self.nodes[newer as usize].queue.older, at);
        match self.nodes.get_mut(older as usize) {
            Some(older) => older.queue.newer = at,
            None => self.front = at,
        }
        // An index that holds an entry must hold all older ones.
        let indexed = self.nodes[newer as usize].indexed;
        let node = &mut self.nodes[at as usize];
        (node.queue, node.indexed) = (Links { older, newer }, indexed);
        for (which, index) in self.indexes.iter_mut().enumerate() {
            if indexed & 1 << which != 0 {
                index_in_order(index, (which, self.tag_mask), &mut self.nodes, at, is_older);
            }
        }
        Place(at)
    }

    #[cold]
    fn grow(&mut self) {
        self.vacant = self.nodes.len() as u32;
        let index_links = [IndexLinks { same_key: UNLINKED, chain: NONE }; N];
        self.nodes.push(Node { value: None, queue: UNLINKED, indexed: 0, index_links });
    }

    #[inline(always)]
    pub fn remove(&mut self, Place(at): Place) -> T {
        if self.nodes[at as usize].indexed != 0 {
            if N == 1 || self.nodes[at as usize].indexed == 1 {
                self.nodes[at as usize].indexed = 0;
                unindex_from(&mut self.indexes[0], (0, self.tag_mask), &mut self.nodes, at);
            } else {
                self.unindex(at);
            }
        }
        let node = &mut self.nodes[at as usize];
        let (Links { older, newer }, value) = (node.queue, node.value.take().expect(OCCUPIED));
        node.queue.newer = std::mem::replace(&mut self.vacant, at);
        match self.nodes.get_mut(older as usize) {
            Some(older) => older.queue.newer = newer,
            None => self.front = newer,
        }
        match self.nodes.get_mut(newer as usize) {
            Some(newer) => newer.queue.older = older,
            None => self.back = older,
        }
        value
    }

    /// Removes the oldest entry if it is `wanted` and no index holds it.
    #[inline(always)]
    pub fn pop_unindexed_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let at = self.front;
        let node = self.nodes.get_mut(at as usize).filter(|node| node.indexed == 0)?;
        let value = node.value.take_if(|value| wanted(value))?;
        self.front = std::mem::replace(&mut node.queue.newer, self.vacant);
        self.vacant = at;
        match self.nodes.get_mut(self.front as usize) {
            Some(front) => front.queue.older = NONE,
            None => self.back = NONE,
        }
        Some(value)
    }

    /// The oldest entry with `key` in index `which`.
    #[inline(always)]
    pub fn find(&mut self, which: usize, key: Key) -> Option<Place> {
        if self.indexes[which].newest != self.back || self.back == NONE {
            self.update_index(which);
        }
        let first = *self.indexes[which].bucket(key);
        oldest_with(&self.nodes, (which, self.tag_mask), first, key).map(Place)
    }

    /// Adds the entries that an index does not hold yet.
    #[inline(never)]
    pub fn update_index(&mut self, which: usize) {
        let (nodes, index) = (&mut self.nodes[..], &mut self.indexes[which]);
        if index.buckets.len() <= 2 * nodes.len() {
            index.enlarge(4 * nodes.len() + 1);
        }
        let mut at = nodes.get(index.newest as usize).map_or(self.front, |node| node.queue.newer);
        while let Some(node) = nodes.get(at as usize) {
            let key = node.value().key(which, self.tag_mask);
            let bucket = index.bucket(key);
            let links = match oldest_with(nodes, (which, self.tag_mask), *bucket, key) {
                None => IndexLinks {
                    same_key: Links { older: at, newer: at },
                    chain: std::mem::replace(bucket, at),
                },
                Some(oldest) => {
                    let same_key = &mut nodes[oldest as usize].index_links[which].same_key;
                    let newest = std::mem::replace(&mut same_key.older, at);
                    nodes[newest as usize].index_links[which].same_key.newer = at;
                    IndexLinks { same_key: Links { older: newest, newer: oldest }, chain: NONE }
                }
            };
            let node = &mut nodes[at as usize];
            (node.index_links[which], node.indexed) = (links, node.indexed | 1 << which);
            at = node.queue.newer;
        }
        index.newest = self.back;
    }

    #[inline(never)]
    fn unindex(&mut self, at: u32) {
        let nodes = &mut self.nodes[..];
        let indexed = std::mem::take(&mut nodes[at as usize].indexed);
        for (which, index) in self.indexes.iter_mut().enumerate() {
            if indexed & 1 << which != 0 {
                unindex_from(index, (which, self.tag_mask), nodes, at);
            }
        }
    }
}

#[inline(always)]
fn oldest_with<T: Keyed, const N: usize>(
    nodes: &[Node<T, N>],
    (which, tag_mask): (usize, u64),
    mut at: u32,
    key: Key,
) -> Option<u32> {
    loop {
        let node = nodes.get(at as usize)?;
        if node.value().key(which, tag_mask) == key {
            return Some(at);
        }
        at = node.index_links[which].chain;
    }
}

/// Indexes an entry that need not be the newest of its key.
fn index_in_order<T: Keyed, const N: usize>(
    index: &mut Index,
    (which, tag_mask): (usize, u64),
    nodes: &mut [Node<T, N>],
    at: u32,
    is_older: impl Fn(&Node<T, N>) -> bool,
) {
    let key = nodes[at as usize].value().key(which, tag_mask);
    let bucket = index.bucket(key);
    let Some(oldest) = oldest_with(nodes, (which, tag_mask), *bucket, key) else {
        let same_key = Links { older: at, newer: at };
        nodes[at as usize].index_links[which] =
            IndexLinks { same_key, chain: std::mem::replace(bucket, at) };
        return;
    };
    let mut newer = oldest;
    while is_older(&nodes[newer as usize]) {
        newer = nodes[newer as usize].index_links[which].same_key.newer;
        if newer == oldest {
            break;
        }
    }
    let older = std::mem::replace(&mut nodes[newer as usize].index_links[which].same_key.older, at);
    nodes[older as usize].index_links[which].same_key.newer = at;
    let chain = nodes[oldest as usize].index_links[which].chain;
    nodes[at as usize].index_links[which] = IndexLinks { same_key: Links { older, newer }, chain };
    if !is_older(&nodes[oldest as usize]) {
        // The new entry is the oldest of its key, so it takes that key's place in the chain.
        let mut link = bucket;
        let mut before = *link;
        while before != oldest {
            link = &mut nodes[before as usize].index_links[which].chain;
            before = *link;
        }
        *link = at;
    }
}

#[inline(always)]
fn unindex_from<T: Keyed, const N: usize>(
    index: &mut Index,
    (which, tag_mask): (usize, u64),
    nodes: &mut [Node<T, N>],
    at: u32,
) {
    let node = &nodes[at as usize];
    let IndexLinks { same_key: Links { older, newer }, chain } = node.index_links[which];
    if index.newest == at {
        index.newest = node.queue.older;
    }
    let bucket = index.bucket(node.value().key(which, tag_mask));
    let successor = if newer == at {
        chain
    } else {
        nodes[older as usize].index_links[which].same_key.newer = newer;
        nodes[newer as usize].index_links[which].same_key.older = older;
        newer
    };
    // Only the oldest entry of a key is in the chain. If that is this one, link its successor.
    if *bucket == at {
        *bucket = successor;
    } else {
        let mut before = *bucket;
        loop {
            let Some(node) = nodes.get_mut(before as usize) else { return };
            let link = &mut node.index_links[which].chain;
            if *link == at {
                break *link = successor;
            }
            before = *link;
        }
    }
    if newer != at {
        nodes[newer as usize].index_links[which].chain = chain;
    }
}
