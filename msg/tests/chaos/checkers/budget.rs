//! The eager budget comes back, whatever became of the messages that spent it.

use std::time::Duration;

use tautline::{Endpoint, Waited};

/// Every rank calls this once all their messages have been received or dropped.
pub fn check(endpoint: &Endpoint) {
    let comm = endpoint.world().shrink().unwrap();
    // Budget that is on its way back arrives meanwhile.
    assert!(endpoint.wait_failure(Duration::from_secs(1)).is_none());
    let others = || (0..comm.size()).filter(|&other| other != comm.rank());
    for to in others() {
        let sent = comm.isend(to, 0, vec![0u8; 200]).unwrap().wait_until(Duration::from_secs(1));
        assert!(matches!(sent, Waited::Done(Ok(_))), "a short message waits for its receive");
    }
    comm.barrier().unwrap();
    others().for_each(|from| drop(comm.recv_vec::<u8>(from, 0).unwrap()));
}
