//! A program forms its own job, with no launcher and no environment.

use tautline::{Address, Reach, Secret, Settings, Transport, Unjoined};

use crate::support::everywhere::pattern;
use crate::support::programs::{Program, read_line, role};

const SIZE: usize = 3;

fn open(settings: &Settings) -> tautline::Result<Unjoined> {
    Unjoined::open(settings, &Secret::new("known to the embedder"), Reach::Host)
}

fn rank(transport: Transport) {
    assert!(std::env::vars().all(|(name, _)| !name.starts_with("TAUTLINE")));
    let unjoined = open(&Settings::default().transport(transport)).unwrap();
    println!("{}", hex::encode(unjoined.address().to_bytes()));
    let addresses =
        [(); SIZE].map(|()| Address::from_bytes(&hex::decode(read_line()).unwrap()).unwrap());
    let endpoint = unjoined.join(&addresses).unwrap();
    let (world, mut theirs) = (endpoint.world(), vec![0; 200_000]);
    let (next, previous) = ((world.rank() + 1) % SIZE, (world.rank() + SIZE - 1) % SIZE);
    let mine = pattern(theirs.len(), world.rank());
    world.sendrecv((next, 0, &mine), (previous, 0, &mut theirs)).unwrap();
    assert!(theirs == pattern(theirs.len(), previous));
    println!("{} over {}", world.rank(), world.path(next).unwrap().unwrap().transport);
    // No link may end before its path has been asked for.
    read_line();
    endpoint.close().unwrap();
}

#[test]
fn processes_form_a_job_from_blobs_that_they_exchange_themselves() {
    let transports = [Transport::Shm, Transport::Tcp];
    if let Some(role) = role() {
        return rank(transports.into_iter().find(|it| it.name() == role).unwrap());
    }
    for transport in transports {
        let mut ranks = [(); SIZE].map(|()| Program::start(transport.name()));
        for blob in ranks.each_mut().map(Program::line) {
            ranks.iter_mut().for_each(|rank| rank.tell(&blob));
        }
        for (number, rank) in ranks.iter_mut().enumerate() {
            assert_eq!(rank.line(), format!("{number} over {transport}"));
        }
        ranks.iter_mut().for_each(|rank| rank.tell("close"));
        assert!(ranks.into_iter().all(|rank| rank.wait().success()));
    }
}

#[test]
fn a_demanded_transport_that_is_unusable_gives_its_cause() {
    let absent = Settings::default().driver(|config| config.verbs.device = Some("absent0".into()));
    let error = open(&absent.transport(Transport::Verbs)).err().unwrap().to_string();
    let causes = ["no RDMA", "absent0", "libibverbs"];
    assert!(causes.iter().any(|cause| error.contains(cause)), "{error}");
}

#[test]
fn ranks_with_no_transport_in_common_say_so() {
    let demand = |transport| open(&Settings::default().transport(transport)).unwrap();
    let ranks = [demand(Transport::Shm), demand(Transport::Tcp)];
    let addresses = ranks.each_ref().map(|rank| rank.address().clone());
    let ranks = ranks.map(|rank| rank.join(&addresses).unwrap());
    let (send, began) = (ranks[0].world().isend(1, 0, vec![1u8]).unwrap(), ranks[0].now());
    while !send.is_done() {
        assert!(began.elapsed().as_secs() < 120, "the send hangs");
        ranks.iter().for_each(|rank| rank.progress());
    }
    let error = send.wait().unwrap_err().to_string();
    assert!(error.contains("shm") && error.contains("tcp"), "{error}");
    // Close both at once, so that neither waits for the other.
    std::thread::scope(|scope| ranks.map(|rank| scope.spawn(|| drop(rank))).map(drop));
}
