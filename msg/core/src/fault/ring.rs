//! Who is next to whom, when ranks stand in a ring.

/// The ranks at a distance of a power of two, in both directions. The relation is symmetric.
pub fn chords(rank: u32, size: u32) -> Vec<u32> {
    let distances = (0..u32::BITS).map(|power| 1 << power).take_while(|&far| far <= size / 2);
    let mut ranks: Vec<u32> =
        distances.flat_map(|far| [(rank + far) % size, (rank + size - far) % size]).collect();
    ranks.dedup();
    ranks
}

/// All other ranks, from the next one upwards and round. Reversed, it starts with the one before.
pub fn onwards(rank: u32, size: u32) -> impl DoubleEndedIterator<Item = u32> {
    (rank + 1..size).chain(0..rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chords_are_few_distinct_and_mutual() {
        for size in 1..70u32 {
            for rank in 0..size {
                let mut others = chords(rank, size);
                assert!(others.len() as u32 <= 2 * size.ilog2());
                assert!(others.iter().all(|&other| chords(other, size).contains(&rank)));
                others.push(rank);
                others.sort_unstable();
                assert!(others.is_sorted_by(|one, next| one < next), "{rank} of {size}");
            }
        }
    }
}
