//! A plain epoll loop drives the endpoint, while a count goes round the ranks:
//! `tautline run -n 4 target/debug/examples/epoll`.

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use tautline::{Armed, CompletionQueue};

const LAPS: u64 = 100;
const SENT: u64 = 0;
const RECEIVED: u64 = 1;

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    let endpoint = tautline::init()?;
    let world = endpoint.world();
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    // The program's own sockets and timers would join this set.
    let (set, descriptor) = (epoll::create(CreateFlags::CLOEXEC)?, endpoint.descriptor()?);
    epoll::add(&set, &descriptor, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
    let mut events = Vec::with_capacity(16);

    let mut queue = CompletionQueue::new(&endpoint);
    queue.push(world.irecv(previous, 0, vec![0u64])?, RECEIVED);
    if rank == 0 {
        queue.push(world.isend(next, 0, vec![1u64])?, SENT);
    }
    let mut laps = 0;
    while !queue.is_empty() {
        if endpoint.arm() == Armed::Idle {
            events.clear();
            rustix::io::retry_on_intr(|| epoll::wait(&set, spare_capacity(&mut events), None))?;
        }
        for (what, outcome) in Vec::from_iter(queue.poll(&endpoint)) {
            let (count, _) = outcome?;
            if what == SENT {
                continue;
            }
            laps += 1;
            if laps == LAPS && rank == 0 {
                println!("{} hops in {LAPS} laps", count[0]);
                continue;
            }
            queue.push(world.isend(next, 0, vec![count[0] + 1])?, SENT);
            if laps < LAPS {
                queue.push(world.irecv(previous, 0, count)?, RECEIVED);
            }
        }
    }
    Ok(endpoint.close()?)
}
