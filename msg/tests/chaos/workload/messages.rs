//! Messages of every protocol between random pairs, with cancels and wildcards.
//!
//! A sender ends with a list of the messages that it did not cancel. Its receiver must have got
//! exactly those messages, in order and intact.

use fastrand::Rng;
use tautline::{Any, Cancelled, Comm, Result, Status};

use super::{length, payload};

const LIST: u64 = u64::MAX;
const MOST_MESSAGES: usize = 5;

pub fn exchange(comm: &Comm<'_>, shared: &mut Rng, own: &mut Rng, longest: usize) -> Result<()> {
    let (me, size, salt) = (comm.rank(), comm.size(), shared.u64(..));
    let mut pairs =
        Vec::from_iter((0..=size).map(|_| (shared.usize(..size), shared.usize(..size))));
    pairs.sort_unstable();
    pairs.dedup();
    // A tag is the message's number and its length.
    let content = |from: usize, to: usize, tag: u64| {
        payload(tag as u32 as usize, salt ^ tag ^ ((from * size + to) as u64) << 40)
    };

    let mut sends = Vec::new();
    for &(_, to) in pairs.iter().filter(|&&(from, _)| from == me) {
        let (mut batch, mut list) = (Vec::new(), Vec::new());
        for number in 0..own.usize(1..=MOST_MESSAGES) {
            let tag = (number << 32 | length(own, longest)) as u64;
            let start = if own.u8(..4) == 0 { Comm::issend } else { Comm::isend };
            batch.push((tag, start(comm, to, tag, content(me, to, tag))?));
        }
        for (tag, send) in batch {
            if own.u8(..5) > 0 {
                sends.push(send);
            } else if let Cancelled::Lost(outcome) = send.cancel() {
                outcome?;
            } else {
                continue;
            }
            list.extend(tag.to_ne_bytes());
        }
        sends.push(comm.isend(to, LIST, list)?);
    }

    let senders = pairs.iter().filter(|&&(_, to)| to == me);
    let mut open = Vec::from_iter(senders.map(|&(from, _)| (from, Vec::new())));
    while let Some(&(named, _)) = own.choice(&open) {
        let Some((data, status)) = receive(comm, named, own, longest)? else { continue };
        let place = open.iter().position(|&(from, _)| from == status.source);
        let place = place.unwrap_or_else(|| panic!("{status:?} came after its sender's last"));
        if status.tag == LIST {
            assert_eq!(open.swap_remove(place).1, data, "lost, repeated or out of order");
        } else {
            assert!(data == content(status.source, me, status.tag), "{status:?} is damaged");
            open[place].1.extend(status.tag.to_ne_bytes());
        }
    }
    sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
}

/// Receives by a random kind of call. Returns `None` if the receive was cancelled.
fn receive(
    comm: &Comm<'_>,
    named: usize,
    own: &mut Rng,
    longest: usize,
) -> Result<Option<(Vec<u8>, Status)>> {
    let room = || vec![0; longest.max(8 * MOST_MESSAGES)];
    let (mut data, status) = match own.u8(..6) {
        0 => comm.recv_vec(Any, Any)?,
        1 => comm.recv_vec(named, Any)?,
        2 => comm.irecv(Any, Any, room())?.wait()?,
        3 => {
            let mut data = room();
            let status = comm.recv(named, Any, &mut data)?;
            (data, status)
        }
        4 => {
            let mut data = room();
            let status = comm.mprobe(Any, Any)?.recv(&mut data)?;
            (data, status)
        }
        _ => {
            let receive = comm.irecv(Any, Any, room())?;
            comm.endpoint().progress();
            let Cancelled::Lost(outcome) = receive.cancel() else { return Ok(None) };
            outcome?
        }
    };
    data.truncate(status.bytes);
    Ok(Some((data, status)))
}
