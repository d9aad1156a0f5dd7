//! Fuzz checks of the wire format. The sender knows the secret, so damaged fields pass the proof
//! and reach the parser.

use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use tautline_driver::{Address, Secret};

use super::{
    CONFLICT, Greeting, MAX_SIZE, Registration, ReplyBody, ReplyHeader, Report, Request, TABLE,
    TIMED_OUT,
};
use crate::fuzzing::input::{Input, Result, address, damaged, word};

fn garbled<T: Pod>(input: &mut Input<'_>, mut value: T) -> Result<T> {
    let mut bytes = damaged(input, bytes_of(&value))?;
    bytes.resize(size_of::<T>(), 0);
    bytes_of_mut(&mut value).copy_from_slice(&bytes);
    Ok(value)
}

/// An accepted request encodes to the same registration again, and a changed request is rejected.
pub fn request(input: &mut Input<'_>) -> Result<bool> {
    if input.ratio(1, 8)? {
        return report(input);
    }
    let (secret, nonces) = (Secret::new("job"), [[1; 16], [2; 16]]);
    let greeting = garbled(input, Greeting::new(nonces[0]))?;
    assert_eq!(greeting.version().is_some(), bytes_of(&greeting).starts_with(b"TLJN"));
    let address = Address::from_bytes(&address(input)?).unwrap();
    let registration = Registration { rank: 1, size: 2, incarnation: 0, address };
    let mut sent = garbled(input, Request::new(&registration, Duration::MAX, nonces, &secret))?;
    sent.proof = sent.prove(&nonces[0], &secret).into();
    let arrived = garbled(input, sent)?;
    let Some(read) = arrived.verify(&nonces[0], &secret) else { return Ok(false) };
    assert!(bytes_of(&arrived) == bytes_of(&sent), "a request that was changed is believed");
    let again = Request::new(&read.0, read.1, nonces, &secret);
    assert_eq!(again.verify(&nonces[0], &secret), Some(read));
    Ok(true)
}

/// An accepted table has the job's size, and no reply is longer than the job can need.
pub fn reply(input: &mut Input<'_>) -> Result<bool> {
    let (secret, request) = (Secret::new("job"), Request::zeroed());
    let mut table = Vec::new();
    for _ in 0..input.int_in_range(0..=4)? {
        table.push(input.ratio(3, 4)?.then_some(Address::from_bytes(&address(input)?).unwrap()));
    }
    let size = (word(input, &[table.len() as u64])? as u32).min(MAX_SIZE);
    let kind = word(input, &[TABLE, TABLE, TABLE, TIMED_OUT, CONFLICT].map(u64::from))? as u32;
    let body = ReplyBody::new(kind, &damaged(input, &*ReplyBody::table(&table).bytes)?);
    let sent = ReplyHeader::new(&body, &request, &secret);
    let arrived = garbled(input, sent)?;

    let Some(len) = arrived.body_len(size) else { return Ok(false) };
    assert!(len <= 256 * u64::from(size) + 1024);
    let bytes = body.bytes.get(..len as usize);
    let Some(read) = bytes.and_then(|bytes| arrived.verify(bytes, &request, &secret)) else {
        return Ok(false);
    };
    assert!(bytes_of(&arrived) == bytes_of(&sent), "a reply that was changed is believed");
    let Ok(table) = read.to_table(size) else { return Ok(false) };
    assert_eq!(table.len(), size as usize);
    assert_eq!(ReplyBody::table(&table).to_table(size).unwrap(), table);
    Ok(true)
}

/// An intact report is decoded exactly, and a damaged report is rejected.
fn report(input: &mut Input<'_>) -> Result<bool> {
    let secret = Secret::new("job");
    let (rank, incarnation, abort_status) = input.arbitrary()?;
    let sent = Report::new(rank, incarnation, abort_status, &secret);
    let arrived = damaged(input, bytes_of(&sent))?;
    let is_intact = arrived == bytes_of(&sent);
    let read =
        Report::verify(&arrived, &secret).map(|it| (it.rank, it.incarnation, it.abort_status()));
    assert_eq!(read, is_intact.then_some((rank, incarnation, abort_status)));
    Ok(is_intact)
}
