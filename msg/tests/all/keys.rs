//! Exported regions, reached by key without any collective.

use tautline::sim::{self, Fault, When};
use tautline::{Access, Comm, ErrorKind, Export, Key};

use crate::support::everywhere::{pattern, simulated};
use crate::windows::{Rank, in_job, in_seeds, scenarios};

scenarios! {
    ranges_are_there_when_the_notification_comes: [1, 2],
    a_target_that_makes_no_call_is_reached: [2],
    wrong_ranges_and_rights_are_refused: [1],
}

/// Exports zeroed memory, and swaps keys with the rank at the other end of the communicator.
fn swap<'e>(world: Comm<'e>, len: usize) -> (Export<'e>, usize, Key) {
    let (endpoint, other) = (world.endpoint(), world.size() - 1 - world.rank());
    let export = endpoint.export(endpoint.allocate(len).unwrap(), Access::ReadWrite).unwrap();
    world.send(other, 0, &export.key().to_bytes()).unwrap();
    (export, other, Key::from_bytes(&world.recv_vec(other, 0).unwrap().0).unwrap())
}

fn ranges_are_there_when_the_notification_comes(&Rank { world, .. }: &Rank<'_>) {
    let (export, other, key) = swap(world, 200_000);
    let mut ranges = vec![1000..200_000, 7..7];
    ranges.extend((0..100).map(|at| at * 10..at * 10 + 3));
    let put = world.iput((other, &key), &ranges, pattern(199_300, world.rank()), Some(1)).unwrap();
    world.recv::<u8>(other, 1, &mut []).unwrap();
    let mut tail = [0u8; 4];
    export.read(990, &mut tail).unwrap();
    assert_eq!(tail[..], [&pattern(199_300, other)[199_297..], &[0]].concat());

    let sent = put.wait().unwrap().0;
    let get = world.iget((other, &key), &ranges, vec![0u8; sent.len()], Some(2)).unwrap();
    assert!(get.wait().unwrap().0 == sent);
    world.recv::<u8>(other, 2, &mut []).unwrap();
    assert!(export.revoke()[1000..] == pattern(199_000, other));
}

fn a_target_that_makes_no_call_is_reached(rank: &Rank<'_>) {
    let (export, other, key) = swap(rank.world, 16);
    export.write(8, &[41u64]).unwrap();
    rank.world.barrier().unwrap();
    let (mut value, [low, high]) = ([0u64], [0..8, 8..16].map(|range| [range]));
    if other == 1 {
        rank.world.get((1, &key), &high, &mut value, None).unwrap();
        rank.world.put((1, &key), &low, &[value[0] + 1], None).unwrap();
    }
    while other == 0 && export.read(0, &mut value).map(|()| value != [42]).unwrap() {
        if rank.is_one_sided(0) { rank.sleep_briefly() } else { rank.world.endpoint().progress() }
    }
    rank.world.barrier().unwrap();
}

fn wrong_ranges_and_rights_are_refused(&Rank { world, .. }: &Rank<'_>) {
    let (export, _, key) = swap(world, 8);
    let backwards = std::ops::Range { start: 4, end: 2 };
    for (rank, range) in [(1, 0..2), (0, 7..9), (0, 0..3), (0, backwards)] {
        let failed = world.iput((rank, &key), &[range], vec![1u8; 2], None).unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Invalid, vec![1; 2]));
    }
    assert!(export.read(1, &mut [0u64]).is_err() && Key::from_bytes(&[1, 2, 3]).is_err());
    let readable = world.endpoint().export(export.revoke(), Access::Read).unwrap();
    for key in [key, readable.key()] {
        let error = world.put((0, &key), &[0..1, 1..2], &[1u8; 2], None).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);
    }
    assert_eq!(readable.revoke()[..], [0; 8]);
}

/// Rank 0 puts and gets until it is refused, while rank 1 revokes and reuses the memory.
fn revoked_in_use(rank: &Rank<'_>) {
    let world = rank.world;
    let (export, other, key) = swap(world, 100_000);
    let by_card = rank.is_one_sided(other) && rank.transport(other) != tautline::Transport::Shm;
    let all = [0..50_000, 50_000..100_000];
    if other == 0 {
        world.recv::<u8>(0, 1, &mut []).unwrap();
        let mut region = export.revoke();
        region.fill(9);
        assert_eq!(world.recv::<u8>(0, 2, &mut []).is_err(), by_card);
        return assert!(region.iter().all(|&byte| byte == 9), "a put landed after the revoke");
    }
    let (mut data, mut notify) = (vec![1u8; 100_000], Some(1));
    let error = loop {
        let put = world.put((1, &key), &all, &data, notify.take());
        match put.and_then(|()| world.get((1, &key), &all, &mut data, None)) {
            Ok(()) => assert!(!data.contains(&9), "a get saw memory after its revoke"),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), if by_card { ErrorKind::RankFailed } else { ErrorKind::Denied });
    assert_eq!(world.send::<u8>(1, 2, &[]).is_err(), by_card);
}

#[test]
fn a_revoked_key_gives_an_error_and_never_stale_bytes() {
    in_job(2, ("TAUTLINE_SHM_SINGLE_COPY", "yes"), revoked_in_use);
    in_job(2, ("TAUTLINE_SHM_SINGLE_COPY", "no"), revoked_in_use);
    in_job(2, ("TAUTLINE_TRANSPORT", "tcp"), revoked_in_use);
    in_seeds(2, 16, revoked_in_use);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_revoked_key_costs_the_link_on_verbs() {
    in_job(2, ("TAUTLINE_TRANSPORT", "verbs"), revoked_in_use);
}

#[test]
fn a_get_from_a_rank_that_dies_hands_its_buffer_back() {
    for (network, settings) in (0..8).map(simulated) {
        let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |rank, endpoint| {
            let world = endpoint.world();
            let (_export, _, key) = swap(world, 100);
            if rank == 1 {
                return drop(world.sendrecv::<u8, u8>((0, 2, &[]), (0, 1, &mut [])));
            }
            world.recv::<u8>(1, 2, &mut []).unwrap();
            let ranges: Vec<_> = (0..100).map(|at| at..at + 1).collect();
            let get = world.iget((1, &key), &ranges, vec![0u8; 100], Some(1)).unwrap();
            network.inject(When::Now, Fault::Kill(1));
            let failed = get.wait().unwrap_err();
            assert_eq!(
                (failed.error.kind(), failed.error.rank()),
                (ErrorKind::RankFailed, Some(1))
            );
            assert_eq!(failed.buffer.len(), 100);
        });
        run.unwrap();
    }
}

#[test]
fn no_key_follows_from_another_or_from_the_address() {
    const ID: std::ops::Range<usize> = 8..16;
    let id = |key: Key| u64::from_le_bytes(key.to_bytes()[ID].try_into().unwrap());
    let ids_of_an_endpoint = || {
        let (settings, secret) = (Default::default(), tautline::Secret::new("keys"));
        let endpoint =
            tautline::Endpoint::alone(&settings, &secret, tautline::Reach::Host).unwrap();
        let export = |_| endpoint.export(endpoint.allocate(8).unwrap(), Access::Read).unwrap();
        Vec::from_iter((0..400).map(export).map(|export| id(export.key()) >> 16))
    };
    let ids = ids_of_an_endpoint();
    // Each bit flips from one key to the next as a coin would. The bounds are ten deviations out.
    for bit in 0..48 {
        let flips = ids.windows(2).filter(|pair| (pair[0] ^ pair[1]) >> bit & 1 == 1).count();
        assert!((100..300).contains(&flips), "bit {bit} flipped {flips} times");
    }
    assert!(ids_of_an_endpoint().iter().all(|id| !ids.contains(id)));
}

#[test]
fn a_key_with_one_secret_bit_changed_is_denied() {
    crate::p2p::Job::new(2).seeds(4).without_cards().everywhere(|rank| {
        let (export, other, key) = swap(rank.world, 8);
        for (bit, owner) in (80..128).flat_map(|bit| [(bit, other), (bit, rank.me)]) {
            let mut blob = if owner == other { key } else { export.key() }.to_bytes();
            blob[bit / 8] ^= 1 << (bit % 8);
            let (guess, whole) = (Key::from_bytes(&blob).unwrap(), std::slice::from_ref(&(0..8)));
            let got = rank.world.get((owner, &guess), whole, &mut [0u8; 8], None);
            let put = rank.world.put((owner, &guess), whole, &[1u8; 8], None);
            assert_eq!([got, put].map(|it| it.unwrap_err().kind()), [ErrorKind::Denied; 2]);
        }
        rank.sync();
        assert_eq!(export.revoke()[..], [0; 8]);
    });
}
