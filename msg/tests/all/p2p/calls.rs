//! What each call does when nothing goes wrong, and what it refuses.

use std::sync::Arc;
use std::time::Duration;

use tautline::{Any, Deadline, ErrorKind, Gather, Waited, wait_all, wait_any};

use super::{Job, Protocol, Rank};
use crate::support::everywhere::pattern;

const SOON: Duration = Duration::from_millis(2);

#[test]
fn typed_slices_arrive_with_their_source_tag_and_count() {
    Job::new(2).everywhere(|&Rank { world, me, .. }| {
        if me == 0 {
            world.send(1, u64::MAX, &[1.5f64, 2.5]).unwrap();
            return world.ssend(1, 0, &[7u16; 3]).unwrap();
        }
        let mut into = [0.0; 3];
        let status = world.recv(Any, Any, &mut into).unwrap();
        assert_eq!((status.source, status.tag, status.count::<f64>()), (0, u64::MAX, 2));
        assert_eq!(into, [1.5, 2.5, 0.0]);
        assert_eq!(world.recv_vec::<u32>(0, 0).unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(world.recv_vec::<u16>(0, 0).unwrap().0, [7; 3], "the refusal lost it");
    });
}

#[test]
fn a_synchronous_or_large_send_waits_for_its_receive() {
    Job::new(2).everywhere(|rank| {
        for protocol in Protocol::RENDEZVOUS {
            let send = (rank.me == 0).then(|| rank.start(protocol, 1, 0, 0));
            rank.sync();
            rank.sync();
            assert!(!send.as_ref().is_some_and(|send| send.is_done()), "{protocol:?}");
            rank.sync();
            match send {
                Some(send) => assert_eq!(send.wait().unwrap().1.bytes, rank.len(protocol)),
                None => rank.expect(protocol, 0, 0, 0),
            }
        }
    });
}

fn pass_large_messages_round(rank: &Rank<'_>) {
    let (world, me, size) = (rank.world, rank.me, rank.world.size());
    let (next, last) = ((me + 1) % size, (me + size - 1) % size);
    let mut into = vec![0; rank.len(Protocol::Read)];
    world.sendrecv((next, 1, &rank.data(Protocol::Read, me)), (last, 1, &mut into)).unwrap();
    assert!(into == rank.data(Protocol::Read, last));
}

#[test]
fn sendrecv_does_not_deadlock_in_a_ring_of_any_size() {
    (1..=3).for_each(|size| Job::new(size).in_processes(pass_large_messages_round));
    (1..=5).for_each(|size| Job::new(size).seeds(8).in_sim(pass_large_messages_round));
}

#[test]
fn a_probe_leaves_the_message_and_a_matched_probe_takes_it() {
    Job::new(2).everywhere(|rank| {
        let world = rank.world;
        for protocol in Protocol::ALL {
            if rank.me == 0 {
                rank.sync();
                let mut sends = Vec::from([0, 1, 2].map(|salt| rank.start(protocol, 1, 5, salt)));
                assert!(wait_all(&mut sends, Deadline::NEVER).unwrap().iter().all(Result::is_ok));
                continue;
            }
            assert!(world.try_probe(Any, 5).unwrap().is_none());
            assert!(world.try_mprobe(0, 5).unwrap().is_none());
            rank.sync();
            let status = world.probe(Any, 5).unwrap();
            assert_eq!((status.source, status.tag, status.bytes), (0, 5, rank.len(protocol)));
            assert_eq!(world.try_probe(0, 5).unwrap(), Some(status));
            let first = world.try_mprobe(Any, 5).unwrap().unwrap();
            let second = world.mprobe(0, 5).unwrap();
            rank.expect(protocol, 0, 5, 2);
            let mut into = vec![0; second.status().bytes];
            assert_eq!(second.recv(&mut into).unwrap(), status);
            assert!(into == rank.data(protocol, 1));
            assert!(first.irecv(into).unwrap().wait().unwrap().0 == rank.data(protocol, 0));
        }
    });
}

#[test]
fn dropping_a_probed_message_frees_its_sender() {
    Job::new(2).everywhere(|rank| {
        for protocol in Protocol::RENDEZVOUS {
            if rank.me == 0 {
                let failed = rank.start(protocol, 1, 0, 0).wait().unwrap_err();
                assert_eq!(failed.error.kind(), ErrorKind::Abandoned);
            } else {
                drop(rank.world.mprobe(0, 0).unwrap());
            }
        }
    });
}

#[test]
fn tests_and_waits_keep_a_request_open_until_it_ends() {
    Job::new(2).everywhere(|rank| {
        let world = rank.world;
        if rank.me == 0 {
            for tag in [2, 0, 1, 3] {
                rank.sync();
                world.send(1, tag, &[tag]).unwrap();
            }
            return;
        }
        let post = |tag: u64| world.irecv(0, tag, vec![9u64]).unwrap();
        let mut open = vec![post(0), post(1), post(2)];
        assert_eq!(wait_any(&mut open, SOON).unwrap_err().kind(), ErrorKind::TimedOut);
        rank.sync();
        let (index, outcome) = wait_any(&mut open, Deadline::NEVER).unwrap();
        assert_eq!((index, outcome.unwrap().0, open.len()), (2, vec![2], 2));
        rank.sync();
        assert_eq!(wait_all(&mut open, SOON).unwrap_err().kind(), ErrorKind::TimedOut);
        rank.sync();
        let all = wait_all(&mut open, Deadline::NEVER).unwrap();
        assert_eq!(Vec::from_iter(all.into_iter().map(|each| each.unwrap().0[0])), [0, 1]);
        assert_eq!(wait_any(&mut open, SOON).unwrap_err().kind(), ErrorKind::Invalid);

        let Waited::Pending(mut last) = post(3).wait_until(SOON) else {
            panic!("nothing was sent")
        };
        rank.sync();
        loop {
            match last.test() {
                Waited::Pending(again) => last = again,
                Waited::Done(outcome) => break assert_eq!(outcome.unwrap().0, [3]),
                Waited::Interrupted(_, error) => panic!("{error}"),
            }
        }
    });
}

#[test]
fn a_call_that_gives_up_at_its_deadline_has_had_no_effect() {
    Job::new(2).everywhere(|rank| {
        let (world, other) = (rank.world.within(SOON), 1 - rank.me);
        let gives_up = |call: &dyn Fn() -> Option<tautline::Error>| {
            let began = rank.endpoint.now();
            assert_eq!(call().unwrap().kind(), ErrorKind::TimedOut);
            assert!(rank.endpoint.now() - began >= SOON);
        };
        let large = rank.data(Protocol::Read, 0);
        gives_up(&|| world.recv(other, 1, &mut [0u8]).err());
        gives_up(&|| world.probe(Any, 1).err());
        gives_up(&|| world.mprobe(other, 1).err());
        gives_up(&|| world.ssend(other, 0, &[1u8]).err());
        gives_up(&|| world.send(other, 0, &large).err());
        gives_up(&|| world.sendrecv((other, 0, &large), (other, 1, &mut [0u8])).err());
        rank.sync();
        assert_eq!(world.try_probe(Any, 0).unwrap(), None);
        rank.world.sendrecv((other, 1, &[1u8]), (other, 1, &mut [0u8])).unwrap();
    });
}

#[test]
fn a_rank_sends_to_itself_by_every_protocol() {
    Job::new(1).seeds(4).everywhere(|rank| {
        for protocol in Protocol::ALL {
            let send = rank.start(protocol, 0, 0, 1);
            rank.expect(protocol, 0, 0, 1);
            send.wait().unwrap();
            let receive = rank.world.irecv(Any, Any, vec![0u8; rank.len(protocol)]).unwrap();
            rank.start(protocol, 0, 0, 2).wait().unwrap();
            assert!(receive.wait().unwrap().0 == rank.data(protocol, 2));
        }
    });
}

#[test]
fn a_small_gathered_synchronous_send_arrives_while_its_sender_computes() {
    Job::new(2).with_spare_credits().in_sim(|rank @ &Rank { world, me, .. }| {
        rank.sync();
        if me == 0 {
            let send = world.issend(1, 0, (vec![1u8], vec![2u8, 3])).unwrap();
            rank.endpoint.progress();
            rank.pause(Duration::from_secs(10));
            return drop(send.wait().unwrap());
        }
        assert_eq!(world.within(Duration::from_secs(5)).recv_vec::<u8>(0, 0).unwrap().0, [1, 2, 3]);
    });
}

fn send_from_every_kind_of_buffer(&Rank { endpoint, world, me, .. }: &Rank<'_>) {
    for len in [0, 9, 1000, 70_000] {
        let whole = pattern(len, len);
        let (front, back) = whole.split_at(len / 3);
        let mut region = endpoint.allocate(len).unwrap();
        if me == 1 {
            for _ in 0..5 {
                region.fill(0);
                (region, _) = world.irecv(0, 0, region).unwrap().wait().unwrap();
                assert!(region[..] == whole, "{len} bytes differ");
            }
            continue;
        }
        region.copy_from_slice(&whole);
        world.isend(1, 0, region).unwrap().wait().unwrap();
        world.send_gathered(1, 0, &[&[], front, &[], back]).unwrap();
        world.isend(1, 0, (front.to_vec(), Arc::<[u8]>::from(back))).unwrap().wait().unwrap();
        let crumbs = Gather(whole.chunks(41).map(<[u8]>::to_vec).collect());
        world.issend(1, 0, crumbs).unwrap().wait().unwrap();
        endpoint.scope(|scope| {
            world.isend(1, 0, (scope.lend(front), scope.lend(back))).unwrap().wait().unwrap();
        });
    }
}

#[test]
fn gathered_shared_lent_and_registered_buffers_are_sent() {
    Job::new(2).seeds(8).everywhere(send_from_every_kind_of_buffer);
}

#[test]
#[ignore = "needs an RDMA device"]
fn gathered_shared_lent_and_registered_buffers_are_sent_on_verbs() {
    Job::new(2).on_verbs(send_from_every_kind_of_buffer);
}

#[test]
fn a_rank_that_does_not_exist_is_refused_and_the_buffer_comes_back() {
    Job::new(2).seeds(1).in_sim(|&Rank { world, .. }| {
        let failed = world.isend(2, 0, vec![1u8]).unwrap_err();
        assert_eq!(failed.to_string(), "send failed: there is no rank 2 in a communicator of 2");
        let failed = world.irecv(1 << 32, 0, failed.buffer).unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Invalid, vec![1]));
        assert_eq!(world.probe(usize::MAX, 0).unwrap_err().kind(), ErrorKind::Invalid);
    });
}

#[test]
#[ignore = "needs 9 GiB of memory"]
fn a_message_may_be_longer_than_4_gib() {
    const WORDS: usize = (4 << 30) / 8 + 1001;
    Job::new(2).in_processes(|&Rank { world, me, .. }| {
        let marks = || (0..WORDS).step_by(509).chain([WORDS - 1]);
        let mut words = vec![0; WORDS];
        if me == 0 {
            marks().for_each(|at| words[at] = !at);
            world.send(1, 0, &words).unwrap();
            let (front, back) = bytemuck::cast_slice(&words).split_at(3);
            return world.send_gathered(1, 0, &[front, back]).unwrap();
        }
        for _ in 0..2 {
            assert_eq!(world.recv(0, 0, &mut words).unwrap().count::<usize>(), WORDS);
            assert!(marks().all(|at| std::mem::take(&mut words[at]) == !at));
        }
    });
}

#[test]
fn a_blocking_call_that_only_its_own_rank_could_end_is_refused() {
    crate::support::everywhere::in_sim(1, 1, |endpoint| {
        let world = endpoint.world();
        let errors = [
            world.send(0, 0, &vec![0u8; 1 << 20]).unwrap_err(),
            world.ssend(0, 0, &[0u8]).unwrap_err(),
            world.recv(0, 0, &mut [0u8]).unwrap_err(),
            world.recv_vec::<u8>(Any, Any).unwrap_err(),
        ];
        for error in errors {
            assert!(error.to_string().contains("would wait for ever"), "{error}");
        }
        let receive = world.irecv(0, 0, vec![0u8; 1 << 20]).unwrap();
        world.ssend(0, 0, &vec![1u8; 1 << 20]).unwrap();
        assert!(receive.wait().unwrap().0 == vec![1u8; 1 << 20]);
    });
}
