//! Lets one of two ranks wait for the other with no call on its endpoint, as if it computed.

use std::cell::Cell;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, pidfd_open};
use tautline::sim::Network;

use super::Rank;

const TAG: u64 = u64::MAX - 1;

thread_local!(static SIMULATED: [Cell<u32>; 2] = const { [Cell::new(0), Cell::new(0)] });

/// A channel between ranks 0 and 1 that bypasses the library.
pub struct SideChannel {
    me: usize,
    network: Option<Network>,
    /// `None` in a simulation, whose ranks share a thread.
    stream: Option<UnixStream>,
}

impl SideChannel {
    /// Both ranks call this.
    pub fn new(rank: &Rank<'_>) -> Self {
        let name = |pid: u32| {
            SocketAddr::from_abstract_name(format!("tautline-side-channel-{pid}")).unwrap()
        };
        let stream = rank.network.is_none().then(|| {
            if rank.me == 1 {
                let pid = rank.world.recv_vec(0, TAG).unwrap().0[0];
                return UnixStream::connect_addr(&name(pid)).unwrap();
            }
            let listener = UnixListener::bind_addr(&name(std::process::id())).unwrap();
            rank.world.send(1, TAG, &[std::process::id()]).unwrap();
            listener.accept().unwrap().0
        });
        SIMULATED.with(|signals| signals[rank.me].set(0));
        rank.sync();
        Self { me: rank.me, network: rank.network.cloned(), stream }
    }

    /// Ends one [`SideChannel::wait`] of the other rank.
    pub fn signal(&self) {
        match self.stream.as_ref() {
            Some(mut stream) => stream.write_all(&[0]).unwrap(),
            None => SIMULATED.with(|signals| signals[1 - self.me].update(|count| count + 1)),
        }
    }

    /// Becomes readable once the other rank's process has exited.
    pub fn other_process(&self) -> OwnedFd {
        let credentials = socket_peercred(self.stream.as_ref().unwrap()).unwrap();
        pidfd_open(credentials.pid, PidfdFlags::empty()).unwrap()
    }

    pub fn wait(&self) {
        if let Some(mut stream) = self.stream.as_ref() {
            return stream.read_exact(&mut [0]).unwrap();
        }
        while SIMULATED.with(|signals| signals[self.me].get()) == 0 {
            self.network.as_ref().unwrap().sleep(Duration::from_millis(10));
        }
        SIMULATED.with(|signals| signals[self.me].update(|count| count - 1));
    }
}
