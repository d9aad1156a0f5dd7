//! Messages do not overtake each other, whichever protocols carry them.

use fastrand::Rng;
use tautline::{Any, Deadline, Source, Tag, wait_all};

use super::{Job, Protocol, Rank};

const EACH: usize = 24;

/// What a rank sends, as protocol, tag and salt.
fn plan(rank: &Rank<'_>, sender: usize) -> Vec<(Protocol, u64, usize)> {
    let mut random = Rng::with_seed(rank.seed() * 8 + sender as u64);
    (0..EACH).map(|salt| (Protocol::ALL[random.usize(..4)], random.u64(..3), salt)).collect()
}

fn send_plan(rank: &Rank<'_>) {
    let start = |(protocol, tag, salt)| rank.start(protocol, 0, tag, salt);
    let mut sends = plan(rank, rank.me).into_iter().map(start).collect();
    assert!(wait_all(&mut sends, Deadline::NEVER).unwrap().iter().all(Result::is_ok));
}

fn receive_by_random_patterns(rank: &Rank<'_>) {
    if rank.me > 0 {
        return send_plan(rank);
    }
    let mut left = [Vec::new(), plan(rank, 1), plan(rank, 2)];
    let mut random = Rng::with_seed(rank.seed());
    let mut into = vec![0; rank.len(Protocol::Read)];
    for _ in 0..2 * EACH {
        let senders = Vec::from_iter((1..3).filter(|&sender| !left[sender].is_empty()));
        let source = random.choice(senders).unwrap();
        let tag = random.choice(&left[source]).unwrap().1;
        let (source, tag) = (random.bool().then_some(source), random.bool().then_some(tag));
        let (from, with) =
            (source.map_or(Any.into(), Source::from), tag.map_or(Any.into(), Tag::from));
        let status = rank.world.recv(from, with, &mut into).unwrap();

        assert!(source.is_none_or(|source| source == status.source));
        let left = &mut left[status.source];
        let oldest = left.iter().position(|sent| tag.is_none_or(|tag| tag == sent.1)).unwrap();
        let (protocol, tag, salt) = left.remove(oldest);
        assert!(
            status.tag == tag && into[..status.bytes] == rank.data(protocol, salt),
            "overtaken"
        );
    }
}

#[test]
fn a_receive_gets_the_oldest_message_that_it_matches() {
    Job::new(3).seeds(64).everywhere(receive_by_random_patterns);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_receive_gets_the_oldest_message_that_it_matches_on_verbs() {
    Job::new(3).on_verbs(receive_by_random_patterns);
}

#[test]
fn a_message_goes_to_the_oldest_receive_that_matches_it() {
    Job::new(2).everywhere(|rank| {
        if rank.me == 1 {
            rank.world.recv::<u8>(0, 0, &mut []).unwrap();
            return send_plan(rank);
        }
        let mut random = Rng::with_seed(rank.seed());
        let post = |(protocol, tag, salt): (Protocol, u64, usize)| {
            let from = if random.bool() { Source::from(1) } else { Any.into() };
            let with = if random.bool() { Tag::from(tag) } else { Any.into() };
            (
                rank.world.irecv(from, with, vec![0u8; rank.len(protocol)]).unwrap(),
                rank.data(protocol, salt),
            )
        };
        let receives = Vec::from_iter(plan(rank, 1).into_iter().map(post));
        rank.world.send::<u8>(1, 0, &[]).unwrap();
        for (receive, data) in receives.into_iter().rev() {
            assert!(receive.wait().unwrap().0 == data);
        }
    });
}
