//! Many ranks.

use tautline::sim::{self, Network};

#[test]
fn a_token_goes_round_256_simulated_ranks() {
    pass_a_token_round::<256>();
}

/// Every rank learns the address and the departure of every other, so the cost is quadratic.
#[test]
#[ignore = "needs a minute in a debug build"]
fn a_token_goes_round_1024_simulated_ranks() {
    pass_a_token_round::<1024>();
}

fn pass_a_token_round<const SIZE: usize>() {
    let network = Network::new(1, Default::default());
    let ranks = sim::job(&network, SIZE, &Default::default()).unwrap();
    let hops = network.run_each(ranks, |rank, endpoint| {
        let (world, mut hops) = (endpoint.world(), [0]);
        let (previous, next) = ((rank + SIZE - 1) % SIZE, (rank + 1) % SIZE);
        if rank == 0 {
            world.sendrecv((next, 0, &[1usize]), (previous, 0, &mut hops)).unwrap();
        } else {
            world.recv(previous, 0, &mut hops).unwrap();
            world.send(next, 0, &[hops[0] + 1]).unwrap();
        }
        endpoint.close().unwrap();
        hops[0]
    });
    assert_eq!(hops.unwrap(), Vec::from_iter([SIZE].into_iter().chain(1..SIZE).map(Some)));
    assert!(network.counters().links <= 12 * SIZE as u64, "a rank links to a few others only");
}
