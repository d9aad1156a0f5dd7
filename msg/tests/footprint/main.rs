//! What a peer costs, in a binary of its own so that the allocator counts nothing else.

mod measure;

#[test]
fn a_peer_never_talked_to_costs_under_256_bytes() {
    // Each size is just past a doubling of some table, which is the worst case for that table.
    for size in [3586, 4097] {
        let bytes = measure::bytes_per_silent_peer(size);
        println!("{bytes} bytes for each of {size} ranks");
        assert!((64..256).contains(&bytes));
    }
}
