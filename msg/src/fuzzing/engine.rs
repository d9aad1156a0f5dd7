//! One rank of a simulated job turns rogue and sends forged frames to another, which has requests,
//! communicators and windows open and is in the midst of a call. Then the rogue dies.
//!
//! Every call must end, and the two honest ranks must still be able to talk. The exception is
//! that ranks believe what a member reports about failures and agreements, true or not.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tautline_core::FrameHeader;
use tautline_driver::{Event, Lane, Posted};

use super::forgery::{Knowledge, LEN};
use super::input::{Input, Result as Drawn};
use crate::sim::{self, Fault, HaltKind, Network, When};
use crate::{Access, Any, Comm, Endpoint, Gather, InPlace, Lock, Op, Result, Settings, Window};

const VICTIM: usize = 0;
const ROGUE: usize = 1;
const BYSTANDER: usize = 2;

/// In virtual time, far longer than any exchange of frames takes.
const SETTLING: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(5);
const EAGER_LIMIT_BYTES: usize = 512;
const REPORTS: [u8; 7] = [96, 97, 100, 101, 102, 103, 104];

/// What every rank has open.
struct Stage<'e> {
    endpoint: &'e Endpoint,
    comm: Comm<'e>,
    redirecting: Comm<'e>,
    /// The honest ranks' own, or the rogue's.
    private: Comm<'e>,
    window: Window<'e, u64>,
}

/// What the honest ranks are doing when the frames come.
const CALLS: &[fn(&Stage<'_>) -> Result<()>] = &[
    |stage| stage.comm.recv_vec::<u8>(ROGUE, 1).map(drop),
    |stage| stage.comm.mprobe(ROGUE, Any)?.recv(&mut [0u8; 16]).map(drop),
    |stage| stage.comm.allreduce(InPlace, &mut [0u64], Op::Sum),
    |stage| stage.comm.broadcast(ROGUE, &mut [0u8; LEN as usize]),
    |stage| stage.comm.duplicate()?.free(),
    |stage| stage.comm.split(Some(0), 0).map(drop),
    |stage| stage.comm.agree(&mut 1),
    |stage| stage.comm.shrink()?.free(),
    |stage| stage.comm.revoke(),
    |stage| stage.endpoint.repair(PATIENCE).map(drop),
    |stage| stage.endpoint.accept(PATIENCE)?.within(PATIENCE).probe(Any, Any).map(drop),
    |stage| {
        let engine = stage.endpoint.engine();
        let rogue = engine.cx().comms()[stage.comm.id()].members()[ROGUE];
        let address = engine.cx().address_of(rogue).cloned();
        drop(engine);
        stage.endpoint.connect(&address.expect("it has joined"), PATIENCE)?.free()
    },
    |stage| Ok(stage.comm.create_window(vec![0u8; LEN as usize])?.free().map(drop)?),
    |stage| {
        let epoch = stage.window.fence()?;
        epoch.put(ROGUE, 0, &[1])?;
        epoch.close()
    },
    |stage| {
        let epoch = stage.window.lock(ROGUE, Lock::Exclusive)?;
        epoch.fetch_and_op(ROGUE, 0, 1, Op::Sum)?;
        epoch.close()
    },
    |stage| {
        let exposure = stage.window.post(&[ROGUE])?;
        let epoch = stage.window.start(&[ROGUE])?;
        epoch.put(ROGUE, 0, &[1])?;
        epoch.close().and(exposure.wait())
    },
];

pub fn frames(input: &mut Input<'_>) -> Drawn<bool> {
    let mut network = sim::Settings::default();
    (network.card, network.step_limit) = (input.arbitrary()?, 1_000_000);
    (network.stack_bytes, network.max_payload_bytes) = (512 << 10, 1024);
    let network = Network::new(input.int_in_range(0..=3)?, network);
    let settings =
        Settings::default().eager_limit_bytes(EAGER_LIMIT_BYTES).eager_budget_bytes(4096);
    let call = *input.choose(CALLS)?;

    let (input, has_reported, was_kept) = (RefCell::new(input), Cell::new(false), Cell::new(false));
    let run = network.run_each(sim::job(&network, 3, &settings).unwrap(), |rank, endpoint| {
        let stage = Stage::new(&endpoint).unwrap();
        if rank == ROGUE {
            was_kept.set(deceive(&stage, &mut input.borrow_mut(), &has_reported) == Ok(true));
            return network.inject(When::Now, Fault::Kill(ROGUE));
        }
        // Until the rogue's own engine has fallen silent.
        network.sleep(SETTLING / 2);
        let outcome = endure(stage, call);
        assert!(outcome.is_ok() || has_reported.get(), "rank {rank} is harmed: {outcome:?}");
    });
    match run {
        Err(halt) if halt.kind() == HaltKind::Deadlock && has_reported.get() => {}
        run => drop(run.unwrap()),
    }
    Ok(was_kept.get())
}

impl<'e> Stage<'e> {
    fn new(endpoint: &'e Endpoint) -> Result<Self> {
        let world = endpoint.world();
        let private = world.split(Some((world.rank() == ROGUE).into()), 0)?.expect("a colour");
        let comm = world.duplicate()?;
        let redirecting = endpoint.redirecting(0, 0..3, SETTLING)?;
        let window = comm.allocate_window(LEN as usize / 8)?;
        world.barrier()?;
        Ok(Self { endpoint, comm, redirecting, private, window })
    }
}

/// An honest rank's part. An error means that it has lost the other honest one.
fn endure(stage: Stage<'_>, call: fn(&Stage<'_>) -> Result<()>) -> Result<()> {
    let Stage { endpoint, comm, redirecting, private, .. } = stage;
    let (world, short) = (endpoint.world(), || vec![0u8; LEN as usize]);
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    if world.rank() == VICTIM {
        let long = || vec![0u8; 2 * EAGER_LIMIT_BYTES];
        sends.extend(world.issend(ROGUE, 0, Gather(vec![short()])));
        sends.extend(world.isend(ROGUE, 0, Gather(vec![long()])));
        sends.extend(comm.isend(ROGUE, 0, Gather(vec![long(), short()])));
        sends.extend(redirecting.isend(ROGUE, 0, Gather(vec![short()])));
        receives
            .extend([world, comm, redirecting].iter().flat_map(|it| it.irecv(ROGUE, 2, short())));
    }
    // The call and the requests may end in any way.
    let _ = call(&stage);
    while endpoint.wait_failure(PATIENCE).is_some_and(|event| event.rank != ROGUE) {}
    let _ = comm.revoke();
    sends.into_iter().for_each(|send| drop(send.wait()));
    receives.into_iter().for_each(|receive| drop(receive.cancel()));
    while let Ok(Some(message)) = world.try_mprobe(ROGUE, Any) {
        let _ = message.recv(&mut short());
    }
    let _ = stage.window.free();

    let (other, mut heard) = (1 - private.rank(), [0]);
    private.within(4 * PATIENCE).sendrecv((other, 0, &[world.rank()]), (other, 0, &mut heard))?;
    assert_eq!(heard, [VICTIM + BYSTANDER - world.rank()]);
    Ok(())
}

/// The rogue's part, for which it takes its engine's driver over. Says whether its link lived.
fn deceive(stage: &Stage<'_>, input: &mut Input<'_>, has_reported: &Cell<bool>) -> Drawn<bool> {
    let endpoint = stage.endpoint;
    let export = endpoint.export(endpoint.allocate(LEN as usize).unwrap(), Access::Read).unwrap();
    let comms = [endpoint.world(), stage.comm, stage.comm, stage.redirecting];
    let mut contexts = comms.map(|comm| comm.id().context()).to_vec();
    // The one that the honest ranks share, and the one that they may be about to make.
    let (private, next) = (stage.private.id().context(), contexts[1] + (1 << 24));
    contexts.extend([private, next]);
    let mut knowledge = Knowledge { contexts, key: export.key().to_bytes(), heard: Vec::new() };

    let engine = &mut *endpoint.engine();
    let victim = engine.cx().comms()[stage.comm.id()].members()[VICTIM];
    let victim = engine.cx().peers().driver_peer(victim).expect("it is another rank");
    let driver = engine.parts().0.driver_mut();
    let listen = |driver: &mut tautline_driver::Endpoint, heard: &mut Vec<_>| {
        while let Some(event) = driver.wait(Some(driver.now() + SETTLING)) {
            if let Event::Message(message) = event
                && message.peer == victim
            {
                heard.push((FrameHeader::from_words(message.header), message.payload.to_vec()));
            }
        }
    };
    listen(driver, &mut knowledge.heard);
    for _ in 0..*input.choose(&[1, 2, 3, 5, 8, 20])? {
        let (head, payload) = knowledge.forge(input)?;
        has_reported.set(has_reported.get() || REPORTS.contains(&head.kind));
        loop {
            match driver.send(victim, Lane::Data, head.to_words(), &[&payload], None) {
                Ok(Posted::NoCredit) => listen(driver, &mut knowledge.heard),
                Ok(_) => break,
                Err(_) => return Ok(false),
            }
        }
        // Without a pause, frames arrive before the answers to earlier ones have left.
        if input.ratio(3, 4)? {
            listen(driver, &mut knowledge.heard);
        }
    }
    listen(driver, &mut knowledge.heard);
    Ok(driver.connect(victim).is_ok())
}
