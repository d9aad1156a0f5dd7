//! The tree along which ranks agree, and how it closes over those that are gone.
//!
//! A rank's parent is its nearest live ancestor. One that has none hangs from the root, which is
//! the lowest live rank.

/// Four waves through this tree are as deep as two through a binary one.
const FAN_OUT: u32 = 4;

pub(crate) fn parent(rank: u32, lives: impl Fn(u32) -> bool) -> Option<u32> {
    let above = |&rank: &u32| rank.checked_sub(1).map(|before| before / FAN_OUT);
    std::iter::successors(above(&rank), above).chain(0..rank).find(|&other| lives(other))
}

pub(crate) fn children(rank: u32, size: u32, lives: impl Fn(u32) -> bool) -> Vec<u32> {
    let below = |rank: u32| rank * FAN_OUT + 1..size.min((rank + 1) * FAN_OUT + 1);
    let mut to_visit =
        if parent(rank, &lives).is_none() { vec![0] } else { Vec::from_iter(below(rank)) };
    let mut children = Vec::new();
    while let Some(next) = to_visit.pop() {
        if next == rank || !lives(next) {
            to_visit.extend(below(next));
        } else {
            children.push(next);
        }
    }
    children
}
