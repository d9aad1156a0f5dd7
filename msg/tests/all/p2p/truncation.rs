//! A short buffer gets the start of the message and an error, and nothing else is harmed.

use tautline::ErrorKind;

use super::{Job, Protocol, Rank};

const GUARD: [u8; 64] = [0xa5; 64];

fn receive_into_short_buffers(rank: &Rank<'_>) {
    let cases = Protocol::ALL
        .into_iter()
        .flat_map(|protocol| [0, 1, rank.len(protocol) - 1].map(|room| (protocol, room)));
    for ((protocol, room), posted) in cases.flat_map(|case| [(case, false), (case, true)]) {
        if rank.me == 0 {
            rank.sync();
            rank.start(protocol, 1, 3, room).wait().unwrap();
            rank.start(protocol, 1, 3, 1).wait().unwrap();
            continue;
        }
        let mut memory = vec![GUARD[0]; room + 2 * GUARD.len()];
        let error = rank.endpoint.scope(|scope| {
            if !posted {
                rank.sync();
                rank.world.probe(0, 3).unwrap();
            }
            let into = scope.lend_mut(&mut memory[GUARD.len()..][..room]);
            let receive = rank.world.irecv(0, 3, into).unwrap();
            if posted {
                rank.sync();
            }
            receive.wait().err().unwrap().error
        });
        let status = error.status().unwrap();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Truncated, Some(0)));
        assert_eq!((status.source, status.tag, status.bytes), (0, 3, room));
        rank.expect(protocol, 0, 3, 1);
        assert!(
            memory == [&GUARD, &rank.data(protocol, room)[..room], &GUARD].concat(),
            "{protocol:?}"
        );
    }
}

#[test]
fn no_byte_beyond_a_short_buffer_is_touched_and_the_link_stays_usable() {
    Job::new(2).everywhere(receive_into_short_buffers);
}

#[test]
#[ignore = "needs an RDMA device"]
fn no_byte_beyond_a_short_buffer_is_touched_on_verbs() {
    Job::new(2).on_verbs(receive_into_short_buffers);
}
