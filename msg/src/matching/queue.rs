//! A first-in, first-out queue with `N` lazily built indexes, each from a key to its oldest entry.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

pub(super) type Key = (u64, u64);

/// Where an entry is, until it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(u32);

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Neighbours {
    older: u32,
    newer: u32,
}

const ALONE: Neighbours = Neighbours { older: NONE, newer: NONE };

struct Node<T, const N: usize> {
    /// `None` in a vacant node, whose `queue.newer` is the next vacant one.
    value: Option<T>,
    queue: Neighbours,
    /// For each index that holds it: its place in the ring of entries with the same key.
    rings: [Neighbours; N],
}

const OCCUPIED: &str = "a place is not used after its entry has been removed";

impl<T, const N: usize> Node<T, N> {
    #[inline(always)]
    fn value(&self) -> &T {
        self.value.as_ref().expect(OCCUPIED)
    }
}

struct Index {
    oldest: FxHashMap<Key, u32>,
    /// It holds exactly the entries that are older than this one.
    frontier: u32,
}

pub(super) struct Queue<T, const N: usize> {
    nodes: Vec<Node<T, N>>,
    vacant: u32,
    front: u32,
    back: u32,
    /// Made on the first search, which most queues never see.
    indexes: Option<Box<[Index; N]>>,
}

impl<T, const N: usize> Queue<T, N> {
    pub fn new() -> Self {
        Self { nodes: Vec::new(), vacant: NONE, front: NONE, back: NONE, indexes: None }
    }

    #[inline]
    pub fn front(&self) -> Option<Place> {
        (self.front != NONE).then_some(Place(self.front))
    }

    #[inline]
    pub fn get(&self, place: Place) -> &T {
        self.nodes[place.0 as usize].value()
    }

    #[inline(always)]
    pub fn push(&mut self, value: T) -> Place {
        if self.vacant == NONE {
            self.grow();
        }
        let (at, node) = (self.vacant, &mut self.nodes[self.vacant as usize]);
        self.vacant = node.queue.newer;
        (node.queue, node.rings) = (Neighbours { older: self.back, newer: NONE }, [ALONE; N]);
        // Forgetting the `None` spares a check, and lets the value be built in place.
        std::mem::forget(node.value.replace(value));
        match self.back {
            NONE => self.front = at,
            back => self.nodes[back as usize].queue.newer = at,
        }
        self.back = at;
        for index in self.indexes.iter_mut().flat_map(|indexes| indexes.iter_mut()) {
            if index.frontier == NONE {
                index.frontier = at;
            }
        }
        Place(at)
    }

    #[cold]
    fn grow(&mut self) {
        self.vacant = self.nodes.len() as u32;
        self.nodes.push(Node { value: None, queue: ALONE, rings: [ALONE; N] });
    }

    /// `key_of` gives a value's key in an index, and must always give the same one.
    #[inline(always)]
    pub fn remove(&mut self, Place(at): Place, key_of: impl Fn(&T, usize) -> Key) -> T {
        if self.indexes.is_some() {
            self.unindex(at, key_of);
        }
        let node = &mut self.nodes[at as usize];
        let (Neighbours { older, newer }, value) = (node.queue, node.value.take().expect(OCCUPIED));
        node.queue.newer = std::mem::replace(&mut self.vacant, at);
        match older {
            NONE => self.front = newer,
            older => self.nodes[older as usize].queue.newer = newer,
        }
        match newer {
            NONE => self.back = older,
            newer => self.nodes[newer as usize].queue.older = older,
        }
        value
    }

    /// The oldest entry with `key` in index `which`.
    pub fn find(
        &mut self,
        which: usize,
        key: Key,
        key_of: impl Fn(&T, usize) -> Key,
    ) -> Option<Place> {
        let fresh = |_| Index { oldest: FxHashMap::default(), frontier: self.front };
        let index =
            &mut self.indexes.get_or_insert_with(|| Box::new(std::array::from_fn(fresh)))[which];
        while index.frontier != NONE {
            let at = index.frontier;
            let ring = match index.oldest.entry(key_of(self.nodes[at as usize].value(), which)) {
                Entry::Vacant(vacant) => Neighbours { older: *vacant.insert(at), newer: at },
                Entry::Occupied(oldest) => {
                    let oldest = *oldest.get();
                    let newest =
                        std::mem::replace(&mut self.nodes[oldest as usize].rings[which].older, at);
                    self.nodes[newest as usize].rings[which].newer = at;
                    Neighbours { older: newest, newer: oldest }
                }
            };
            let node = &mut self.nodes[at as usize];
            node.rings[which] = ring;
            index.frontier = node.queue.newer;
        }
        index.oldest.get(&key).copied().map(Place)
    }

    #[inline(never)]
    fn unindex(&mut self, at: u32, key_of: impl Fn(&T, usize) -> Key) {
        for (which, index) in self.indexes.iter_mut().flat_map(|all| all.iter_mut().enumerate()) {
            let node = &self.nodes[at as usize];
            let Neighbours { older, newer } = node.rings[which];
            if index.frontier == at {
                index.frontier = node.queue.newer;
            } else if newer == at {
                index.oldest.remove(&key_of(node.value(), which));
            } else if newer != NONE {
                let oldest = index.oldest.get_mut(&key_of(node.value(), which));
                oldest
                    .into_iter()
                    .filter(|oldest| **oldest == at)
                    .for_each(|oldest| *oldest = newer);
                self.nodes[older as usize].rings[which].newer = newer;
                self.nodes[newer as usize].rings[which].older = older;
            }
        }
    }
}
