//! The tree along which ranks agree, which skips the ranks that are gone.
//!
//! A rank's parent is its nearest live ancestor. A rank without a live ancestor is a child of the
//! root, which is the lowest live rank.

/// With four children, the four waves take as many hops as ERA's two in a binary tree.
const FAN_OUT: u32 = 4;

pub(super) fn parent(rank: u32, is_alive: impl Fn(u32) -> bool) -> Option<u32> {
    let above = |&rank: &u32| rank.checked_sub(1).map(|before| before / FAN_OUT);
    std::iter::successors(above(&rank), above).chain(0..rank).find(|&other| is_alive(other))
}

pub(super) fn children(rank: u32, size: u32, is_alive: impl Fn(u32) -> bool) -> Vec<u32> {
    let below = |rank: u32| rank * FAN_OUT + 1..size.min((rank + 1) * FAN_OUT + 1);
    let mut to_visit =
        if parent(rank, &is_alive).is_none() { vec![0] } else { Vec::from_iter(below(rank)) };
    let mut children = Vec::new();
    while let Some(next) = to_visit.pop() {
        if next == rank || !is_alive(next) {
            to_visit.extend(below(next));
        } else {
            children.push(next);
        }
    }
    children
}
