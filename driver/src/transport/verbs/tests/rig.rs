//! Back ends that are connected by hand. They have no host to tell one that the other has ended.

use std::time::{Duration, Instant};

use crate::memory::{Access, Key, KeyId, Span};
use crate::os::poller::Poller;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{
    Action, Backend, Ending, Frame, KIND_MESSAGE, Nowhere, QueuePairId, Started, Work,
};
use crate::transport::verbs::{self, Verbs};
use crate::types::{Config, Failure, Lane, Peer, Posted, Result, Token, Transport, VerbsConfig};

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct End {
    pub verbs: Verbs,
    poller: Poller,
    pub cq: CompletionQueue,
    pub received: usize,
    pub failures: Vec<Failure>,
    pub broken: Option<Failure>,
    pub ended: usize,
}

pub fn peer() -> Peer {
    Peer::numbered(7)
}

impl End {
    pub fn new(config: &VerbsConfig) -> Self {
        let poller = Poller::new().unwrap();
        let config = Config {
            transport: Some(Transport::Verbs),
            verbs: config.clone(),
            ..Config::default()
        };
        let verbs = verbs::open(&config, |index| poller.watcher(index as u32)).unwrap().remove(0);
        let cq = CompletionQueue::new();
        Self { verbs, poller, cq, received: 0, failures: vec![], broken: None, ended: 0 }
    }

    /// Takes all that has arrived, and counts the entries of the completion queue.
    pub fn poll(&mut self) {
        self.poller.wait(Some(Duration::ZERO));
        while let Some((_, key, readiness)) = self.poller.next() {
            self.verbs.ready(key, readiness, &mut self.cq);
        }
        while self.verbs.receive(&Nowhere, &mut self.cq).is_some() {
            self.received += 1;
        }
        for report in self.cq.drain(..) {
            match report {
                Entry::Finished(_, Err(error)) => self.failures.extend(error.failure().cloned()),
                Entry::Broken(_, failure) => self.broken = Some(failure),
                Entry::Ended(_) => self.ended += 1,
                _ => {}
            }
        }
    }

    #[track_caller]
    pub fn poll_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            assert!(began.elapsed() < TIMEOUT, "stuck; broken: {:?}", self.broken);
            self.poll();
            std::thread::yield_now();
        }
    }

    pub fn send(
        &mut self,
        qp: QueuePairId,
        lane: Lane,
        payload: &[u8],
        token: Option<Token>,
    ) -> Posted {
        let (parts, len) = (&[payload], payload.len());
        let frame = Frame { kind: KIND_MESSAGE, lane, header: [1, 2, 3], parts, len, token };
        self.verbs.send(qp, &frame, &mut self.cq)
    }

    #[track_caller]
    pub fn start(&mut self, qp: QueuePairId, action: Action, key: Key) {
        let work = Work { action, key, offset: 0, token: 0 };
        let started = self.verbs.start(qp, &work, &mut self.cq);
        assert!(matches!(started, Started::Posted(Posted::InFlight)));
    }

    pub fn expose(&mut self, memory: &Span, access: Access, qp: Option<QueuePairId>) -> Key {
        let id = KeyId(1);
        let remote_key = self.verbs.expose(id, memory, access, qp, &mut self.cq);
        let (address, len) = (memory.as_ptr() as u64, memory.len() as u64);
        Key { id, address, len, access, remote_key, is_lent: qp.is_some() }
    }

    /// Waits for a link to break, and ends it as the endpoint would.
    #[track_caller]
    pub fn collapse(&mut self, qp: QueuePairId) -> Failure {
        self.poll_until(|end| end.broken.is_some());
        let failure = self.broken.take().unwrap();
        self.verbs.end(qp, peer(), Ending::Drain, &failure, &mut self.cq);
        self.poll_until(|end| end.ended > 0);
        failure
    }
}

/// Makes a link, and returns its number at the connector and at the acceptor.
pub fn try_join(connector: &mut End, acceptor: &mut End) -> Result<(QueuePairId, QueuePairId)> {
    let (here, offer) = connector.verbs.offer(peer(), None)?;
    let (there, answer) = acceptor.verbs.accept(peer(), None, offer)?;
    connector.verbs.confirm(here, answer)?;
    Ok((here, there))
}

/// Two ends whose one link is number 0 at both.
pub fn pair(config: &VerbsConfig) -> (End, End) {
    let (mut a, mut b) = (End::new(config), End::new(config));
    assert_eq!(try_join(&mut a, &mut b).unwrap(), (0, 0));
    (a, b)
}

/// Memory that is never freed, so that no test can end while the card still has it.
pub fn memory(len: usize, fill: u8) -> Span {
    // SAFETY: the bytes are leaked, and only the span knows of them.
    unsafe { Span::from_raw(vec![fill; len].leak().as_mut_ptr(), len) }
}
