//! A first-in, first-out queue with `N` lazily built indexes, each from a key to its oldest entry.
//!
//! An index is a hash table whose chains run through the queue's own nodes. A chain holds only the
//! oldest entry of each key, so its length does not depend on how often a key repeats.

use tautline_driver::internal::heap::{Exhausted, Table};

pub(super) type Key = (u64, u64);

/// What a queue holds.
pub(super) trait Keyed {
    /// Its key in one index, which never changes. Only the bits of `tag_mask` count in a tag.
    fn key(&self, index: usize, tag_mask: u64) -> Key;
}

/// Where an entry is, until it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(u32);

const NONE: u32 = u32::MAX;
/// So many need no check of the heap.
const FEW_BUCKETS: usize = 4096;

#[derive(Clone, Copy)]
struct Neighbours {
    older: u32,
    newer: u32,
}

const ALONE: Neighbours = Neighbours { older: NONE, newer: NONE };

/// An entry's place in one index.
#[derive(Clone, Copy)]
struct Filing {
    /// The ring of entries with the same key.
    twins: Neighbours,
    /// For the oldest of those: the next key in its bucket.
    chain: u32,
}

struct Node<T, const N: usize> {
    /// `None` in a vacant node, whose `queue.newer` is the next vacant one.
    value: Option<T>,
    queue: Neighbours,
    /// A bit for each index that holds it.
    filed: u8,
    filings: [Filing; N],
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
    /// It holds this entry and all older ones.
    newest: u32,
}

impl Index {
    /// Starts afresh with more buckets. Without the memory, its chains only get longer.
    #[cold]
    fn enlarge(&mut self, wanted: usize) {
        let mut buckets = Vec::new();
        let len = match buckets.make_room(wanted) {
            Ok(()) => wanted,
            Err(Exhausted) if self.buckets.is_empty() => wanted.min(FEW_BUCKETS),
            Err(Exhausted) => return,
        };
        buckets.resize(len, NONE);
        *self = Self { buckets: buckets.into(), newest: NONE };
    }

    #[inline(always)]
    fn bucket(&mut self, (first, second): Key) -> &mut u32 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (first.wrapping_mul(GOLDEN).rotate_left(32) ^ second).wrapping_mul(GOLDEN);
        // The high bits are the ones that depend on all of the key.
        &mut self.buckets[((u128::from(hash) * self.buckets.len() as u128) >> 64) as usize]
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
    pub tag_mask: u64,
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

    #[inline]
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

    /// Makes sure that the next push takes no memory.
    #[inline(always)]
    pub fn make_room(&mut self) -> Result<(), Exhausted> {
        if self.vacant == NONE { self.nodes.make_room(1) } else { Ok(()) }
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
        node.queue = Neighbours { older: back, newer: NONE };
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

        // The push has put it at the back, from where it moves in front of `newer`.
        self.back = self.nodes[at as usize].queue.older;
        self.nodes[self.back as usize].queue.newer = NONE;
        let older = std::mem::replace(&mut self.nodes[newer as usize].queue.older, at);
        match self.nodes.get_mut(older as usize) {
            Some(older) => older.queue.newer = at,
            None => self.front = at,
        }
        // An index that holds an entry must hold all older ones.
        let filed = self.nodes[newer as usize].filed;
        let node = &mut self.nodes[at as usize];
        (node.queue, node.filed) = (Neighbours { older, newer }, filed);
        for (which, index) in self.indexes.iter_mut().enumerate() {
            if filed & 1 << which != 0 {
                file_in_order(index, (which, self.tag_mask), &mut self.nodes, at, is_older);
            }
        }
        Place(at)
    }

    #[cold]
    fn grow(&mut self) {
        self.vacant = self.nodes.len() as u32;
        let filings = [Filing { twins: ALONE, chain: NONE }; N];
        self.nodes.push(Node { value: None, queue: ALONE, filed: 0, filings });
    }

    #[inline(always)]
    pub fn remove(&mut self, Place(at): Place) -> T {
        if self.nodes[at as usize].filed != 0 {
            if N == 1 || self.nodes[at as usize].filed == 1 {
                self.nodes[at as usize].filed = 0;
                unfile_from(&mut self.indexes[0], (0, self.tag_mask), &mut self.nodes, at);
            } else {
                self.unfile(at);
            }
        }
        let node = &mut self.nodes[at as usize];
        let (Neighbours { older, newer }, value) = (node.queue, node.value.take().expect(OCCUPIED));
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
    pub fn pop_unfiled_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let at = self.front;
        let node = self.nodes.get_mut(at as usize).filter(|node| node.filed == 0)?;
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
            self.catch_up(which);
        }
        let first = *self.indexes[which].bucket(key);
        oldest_with(&self.nodes, (which, self.tag_mask), first, key).map(Place)
    }

    /// Files the entries that an index does not hold yet.
    #[inline(never)]
    fn catch_up(&mut self, which: usize) {
        let (nodes, index) = (&mut self.nodes[..], &mut self.indexes[which]);
        if index.buckets.len() <= 2 * nodes.len() {
            index.enlarge(4 * nodes.len() + 1);
        }
        let mut at = nodes.get(index.newest as usize).map_or(self.front, |node| node.queue.newer);
        while let Some(node) = nodes.get(at as usize) {
            let key = node.value().key(which, self.tag_mask);
            let bucket = index.bucket(key);
            let filing = match oldest_with(nodes, (which, self.tag_mask), *bucket, key) {
                None => Filing {
                    twins: Neighbours { older: at, newer: at },
                    chain: std::mem::replace(bucket, at),
                },
                Some(oldest) => {
                    let twins = &mut nodes[oldest as usize].filings[which].twins;
                    let newest = std::mem::replace(&mut twins.older, at);
                    nodes[newest as usize].filings[which].twins.newer = at;
                    Filing { twins: Neighbours { older: newest, newer: oldest }, chain: NONE }
                }
            };
            let node = &mut nodes[at as usize];
            (node.filings[which], node.filed) = (filing, node.filed | 1 << which);
            at = node.queue.newer;
        }
        index.newest = self.back;
    }

    #[inline(never)]
    fn unfile(&mut self, at: u32) {
        let nodes = &mut self.nodes[..];
        let filed = std::mem::take(&mut nodes[at as usize].filed);
        for (which, index) in self.indexes.iter_mut().enumerate() {
            if filed & 1 << which != 0 {
                unfile_from(index, (which, self.tag_mask), nodes, at);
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
        at = node.filings[which].chain;
    }
}

/// Files an entry that need not be the newest of its key.
fn file_in_order<T: Keyed, const N: usize>(
    index: &mut Index,
    (which, tag_mask): (usize, u64),
    nodes: &mut [Node<T, N>],
    at: u32,
    is_older: impl Fn(&Node<T, N>) -> bool,
) {
    let key = nodes[at as usize].value().key(which, tag_mask);
    let bucket = index.bucket(key);
    let Some(oldest) = oldest_with(nodes, (which, tag_mask), *bucket, key) else {
        let twins = Neighbours { older: at, newer: at };
        nodes[at as usize].filings[which] = Filing { twins, chain: std::mem::replace(bucket, at) };
        return;
    };
    let mut newer = oldest;
    while is_older(&nodes[newer as usize]) {
        newer = nodes[newer as usize].filings[which].twins.newer;
        if newer == oldest {
            break;
        }
    }
    let older = std::mem::replace(&mut nodes[newer as usize].filings[which].twins.older, at);
    nodes[older as usize].filings[which].twins.newer = at;
    let chain = nodes[oldest as usize].filings[which].chain;
    nodes[at as usize].filings[which] = Filing { twins: Neighbours { older, newer }, chain };
    if !is_older(&nodes[oldest as usize]) {
        // It is now the oldest of its key, and so the one in the chain.
        let mut link = bucket;
        let mut before = *link;
        while before != oldest {
            link = &mut nodes[before as usize].filings[which].chain;
            before = *link;
        }
        *link = at;
    }
}

#[inline(always)]
fn unfile_from<T: Keyed, const N: usize>(
    index: &mut Index,
    (which, tag_mask): (usize, u64),
    nodes: &mut [Node<T, N>],
    at: u32,
) {
    let node = &nodes[at as usize];
    let Filing { twins: Neighbours { older, newer }, chain } = node.filings[which];
    if index.newest == at {
        index.newest = node.queue.older;
    }
    let bucket = index.bucket(node.value().key(which, tag_mask));
    let heir = if newer == at {
        chain
    } else {
        nodes[older as usize].filings[which].twins.newer = newer;
        nodes[newer as usize].filings[which].twins.older = older;
        newer
    };
    // Only the oldest of its key is in the chain, where its heir takes its place.
    if *bucket == at {
        *bucket = heir;
    } else {
        let mut before = *bucket;
        loop {
            let Some(node) = nodes.get_mut(before as usize) else { return };
            let link = &mut node.filings[which].chain;
            if *link == at {
                break *link = heir;
            }
            before = *link;
        }
    }
    if newer != at {
        nodes[newer as usize].filings[which].chain = chain;
    }
}
