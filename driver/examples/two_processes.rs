//! The driver alone, across two processes: a stream of messages under credit, then a one-sided read.
//!
//! `cargo run -p tautline-driver --example two_processes` starts the receiver, which starts itself
//! again as the sender.

use std::error::Error;
use std::process::Command;

use tautline_driver::{
    Access, Address, Cause, Config, Endpoint, Event, Header, Key, Lane, MemoryKind, Peer, Posted,
    Region, Secret,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The first word of a header says what a message is.
const NUMBER: u64 = 0;
const KEY: u64 = 1;

const MESSAGES: u64 = 100_000;
const TABLE_BYTES: usize = 4 << 20;

fn main() -> Result {
    match std::env::args().nth(1) {
        None => receiver(),
        Some(address) => sender(&address.parse()?, &std::env::var("EXAMPLE_SECRET")?),
    }
}

fn sender(receiver: &Address, secret: &str) -> Result {
    let mut endpoint = Endpoint::open(&Config::default(), &Secret::new(secret))?;
    let peer = endpoint.add_peer(receiver)?;
    for number in 1..=MESSAGES {
        send(&mut endpoint, peer, [NUMBER, number, 0], &[])?;
    }

    let mut table = endpoint.allocate(TABLE_BYTES, MemoryKind::Host)?;
    table.fill(7);
    let key = endpoint.export(table.into_span(), Access::Read)?;
    send(&mut endpoint, peer, [KEY, 0, 0], key.to_bytes().as_ref())?;

    // Keep the table until the receiver has read it and closed. If the link has no direct access to
    // memory, this wait also serves the read.
    loop {
        match endpoint.wait(None) {
            Some(Event::Failed(_, end)) if end.cause() == Cause::Departed => return Ok(()),
            Some(Event::Failed(_, end)) => return Err(format!("the receiver: {end}").into()),
            _ => {}
        }
    }
}

/// Sends one message. The driver keeps no backlog, so the caller must wait for credit.
fn send(endpoint: &mut Endpoint, peer: Peer, header: Header, payload: &[u8]) -> Result {
    while endpoint.send(peer, Lane::Data, header, &[payload], None)? == Posted::NoCredit {
        // After `Failed`, the next try returns the error.
        while !matches!(endpoint.wait(None), Some(Event::Credit(_) | Event::Failed(..))) {}
    }
    Ok(())
}

fn receiver() -> Result {
    let random = || getrandom::u64().map_err(|why| why.to_string());
    let secret = format!("{:x}{:x}", random()?, random()?);
    let mut endpoint = Endpoint::open(&Config::default(), &Secret::new(&secret))?;
    // An address is public. The secret goes in the environment, which other users cannot read.
    let mut child = Command::new(std::env::current_exe()?)
        .arg(endpoint.address().to_string())
        .env("EXAMPLE_SECRET", secret)
        .spawn()?;

    let mut sum = 0;
    let (peer, key) = loop {
        match endpoint.wait(None) {
            Some(Event::Message(message)) => match message.header {
                [NUMBER, number, _] => sum += number,
                _ => break (message.peer, Key::from_bytes(message.payload)?),
            },
            Some(Event::Failed(_, end)) => return Err(format!("the sender: {end}").into()),
            _ => {}
        }
    };
    let transport = endpoint.link(peer).ok_or("the link has ended")?.transport;
    println!("{MESSAGES} messages over {transport} add up to {sum}");

    let table = read(&mut endpoint, peer, &key)?;
    let sum: u64 = table.iter().map(|&byte| u64::from(byte)).sum();
    println!("{} bytes read from the sender add up to {sum}", table.len());

    endpoint.close(None)?;
    if child.wait()?.success() { Ok(()) } else { Err("the sender failed".into()) }
}

/// Reads all that a key covers.
fn read(endpoint: &mut Endpoint, peer: Peer, key: &Key) -> Result<Region> {
    let span = endpoint.allocate(key.len().try_into()?, MemoryKind::Host)?.into_span();
    let mut posted = endpoint.read(peer, key, 0, &span, 0)?;
    while posted != Posted::Done {
        match endpoint.wait(None) {
            Some(Event::Completed(completion)) => {
                posted = completion.check().map(|_| Posted::Done)?
            }
            Some(Event::Credit(_) | Event::Failed(..)) if posted == Posted::NoCredit => {
                posted = endpoint.read(peer, key, 0, &span, 0)?;
            }
            _ => {}
        }
    }
    // With the work complete, the memory is plain bytes again.
    Ok(span.into_region().map_err(|_| "the memory is still in use")?)
}
