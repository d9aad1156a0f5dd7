//! A service that adds numbers up, for clients that come, go and crash.
//!
//! ```sh
//! cargo build --release -p tautline --examples
//! export SECRET=$(openssl rand -hex 32)
//! target/release/examples/server                       # prints its address
//! SERVER=ADDRESS target/release/examples/server_client  # on any host
//! ```

use std::error::Error;

use tautline::{Any, CommId, CompletionQueue, Deadline, Endpoint, Outcome};
use tautline::{Reach, Secret, Settings};

/// The most numbers in one question.
pub const MAX_NUMBERS: usize = 1 << 14;
const CLIENT: usize = 1;

/// What a request in the queue is for.
enum Step {
    Door,
    Question(CommId),
    Answer(CommId),
}

/// Each client has one request open at a time, so none can hold another up.
struct Server<'e> {
    endpoint: &'e Endpoint,
    queue: CompletionQueue<Vec<u64>>,
    steps: slab::Slab<Step>,
}

impl Server<'_> {
    fn on_ended(&mut self, step: Step, outcome: Outcome<Vec<u64>>) -> tautline::Result<()> {
        match (step, outcome) {
            (Step::Door, _) => self.open_door(),
            (Step::Question(client), Ok((numbers, status))) => {
                let numbers = &numbers[..status.count::<u64>()];
                let sum = numbers.iter().copied().fold(0, u64::wrapping_add);
                let answer = self.endpoint.comm(client)?.isend(CLIENT, status.tag, vec![sum])?;
                self.queue.push(answer, self.steps.insert(Step::Answer(client)) as u64);
                Ok(())
            }
            (Step::Answer(client), Ok(_)) => self.listen_to(client),
            // It has left, crashed or asked too much. This frees all that was kept for it.
            (Step::Question(client) | Step::Answer(client), Err(_)) => {
                self.endpoint.comm(client)?.free()
            }
        }
    }

    fn open_door(&mut self) -> tautline::Result<()> {
        while let Some(client) = self.endpoint.try_accept()? {
            self.listen_to(client.id())?;
        }
        let door = self.endpoint.incoming(Vec::new())?;
        self.queue.push(door, self.steps.insert(Step::Door) as u64);
        Ok(())
    }

    fn listen_to(&mut self, client: CommId) -> tautline::Result<()> {
        let question = self.endpoint.comm(client)?.irecv(CLIENT, Any, vec![0; MAX_NUMBERS])?;
        self.queue.push(question, self.steps.insert(Step::Question(client)) as u64);
        Ok(())
    }
}

/// Prints its address, and serves for ever.
pub fn main() -> Result<(), Box<dyn Error>> {
    let secret = std::env::var("SECRET").or(Err("set SECRET, alike for server and clients"))?;
    let endpoint = &Endpoint::alone(&Settings::from_env()?, &Secret::new(secret), Reach::Network)?;
    println!("{}", endpoint.address());
    let (queue, steps) = (CompletionQueue::new(endpoint), slab::Slab::new());
    let mut server = Server { endpoint, queue, steps };
    server.open_door()?;
    loop {
        for (key, outcome) in Vec::from_iter(server.queue.wait(endpoint, Deadline::NEVER)) {
            let step = server.steps.remove(key as usize);
            server.on_ended(step, outcome)?;
        }
    }
}
