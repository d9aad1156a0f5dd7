//! Requests and replies from a side that holds the secret, so that the damage is read.

use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use tautline_driver::{Address, Secret};

use super::{Answer, CONFLICT, Claim, Ending, Greeting, Reply, Report, Request, TABLE, TIMED_OUT};
use crate::fuzzing::input::{Input, Result, address, damaged, word};
use crate::join::MAX_SIZE;

fn garbled<T: Pod>(input: &mut Input<'_>, mut value: T) -> Result<T> {
    let mut bytes = damaged(input, bytes_of(&value))?;
    bytes.resize(size_of::<T>(), 0);
    bytes_of_mut(&mut value).copy_from_slice(&bytes);
    Ok(value)
}

/// A claim that is read survives being passed on, and none is read without its proof.
pub fn request(input: &mut Input<'_>) -> Result<bool> {
    if input.ratio(1, 8)? {
        return report(input);
    }
    let (secret, nonces) = (Secret::new("job"), [[1; 16], [2; 16]]);
    let greeting = garbled(input, Greeting::new(nonces[0]))?;
    assert_eq!(greeting.version().is_some(), bytes_of(&greeting).starts_with(b"TLJN"));
    let address = Address::from_bytes(&address(input)?).unwrap();
    let claim = Claim { rank: 1, size: 2, incarnation: 0, address };
    let mut sent = garbled(input, Request::new(&claim, Duration::MAX, nonces, &secret))?;
    sent.proof = sent.prove(&nonces[0], &secret).into();
    let arrived = garbled(input, sent)?;
    let Some(read) = arrived.open(&nonces[0], &secret) else { return Ok(false) };
    assert!(bytes_of(&arrived) == bytes_of(&sent), "a request that was changed is believed");
    let again = Request::new(&read.0, read.1, nonces, &secret);
    assert_eq!(again.open(&nonces[0], &secret), Some(read));
    Ok(true)
}

/// A table that is read has the job's size, and no reply gets more room than the job can need.
pub fn reply(input: &mut Input<'_>) -> Result<bool> {
    let (secret, request) = (Secret::new("job"), Request::zeroed());
    let mut table = Vec::new();
    for _ in 0..input.int_in_range(0..=4)? {
        table.push(input.ratio(3, 4)?.then_some(Address::from_bytes(&address(input)?).unwrap()));
    }
    let size = (word(input, &[table.len() as u64])? as u32).min(MAX_SIZE);
    let kind = word(input, &[TABLE, TABLE, TABLE, TIMED_OUT, CONFLICT].map(u64::from))? as u32;
    let answer = Answer::new(kind, &damaged(input, &*Answer::table(&table).body)?);
    let sent = Reply::new(&answer, &request, &secret);
    let arrived = garbled(input, sent)?;

    let Some(len) = arrived.body_len(size) else { return Ok(false) };
    assert!(len <= 256 * u64::from(size) + 1024);
    let body = answer.body.get(..len as usize);
    let Some(read) = body.and_then(|body| arrived.open(body, &request, &secret)) else {
        return Ok(false);
    };
    assert!(bytes_of(&arrived) == bytes_of(&sent), "a reply that was changed is believed");
    let Ok(table) = read.outcome(size) else { return Ok(false) };
    assert_eq!(table.len(), size as usize);
    assert_eq!(Answer::table(&table).outcome(size).unwrap(), table);
    Ok(true)
}

/// A report is read as it was written, or not at all.
fn report(input: &mut Input<'_>) -> Result<bool> {
    let secret = Secret::new("job");
    let (rank, incarnation, aborts) = input.arbitrary()?;
    let ending = Ending { rank, incarnation, aborts };
    let sent = Report::new(ending, &secret);
    let arrived = damaged(input, bytes_of(&sent))?;
    let is_intact = arrived == bytes_of(&sent);
    assert_eq!(Report::open(&arrived, &secret), is_intact.then_some(ending));
    Ok(is_intact)
}
