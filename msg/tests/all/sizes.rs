//! Messages of every size arrive whole, by every protocol.

use tautline::{Deadline, wait_all};

use crate::support::everywhere::{everywhere, pattern};

const SIZES: [usize; 14] =
    [0, 1, 32, 33, 1008, 1024, 1025, 8192, 32768, 32769, 65536, 131_073, 300_000, 1_000_003];

#[test]
fn every_rank_exchanges_every_size_with_every_rank() {
    everywhere(3, |endpoint| {
        let world = endpoint.world();
        let mut sends = Vec::new();
        for to in 0..world.size() {
            for (tag, len) in (0..).zip(SIZES) {
                sends.push(world.isend(to, tag, pattern(len, world.rank())).unwrap());
                sends.push(world.issend(to, tag, pattern(len, to)).unwrap());
            }
        }
        for from in 0..world.size() {
            for (tag, len) in SIZES.into_iter().enumerate().rev() {
                for salt in [from, world.rank()] {
                    let (data, status) = world.recv_vec::<u8>(from, tag as u64).unwrap();
                    assert_eq!((status.source, status.tag, status.bytes), (from, tag as u64, len));
                    assert!(data == pattern(len, salt), "{len} bytes from rank {from} differ");
                }
            }
        }
        assert!(wait_all(&mut sends, Deadline::NEVER).unwrap().iter().all(Result::is_ok));
    });
}
