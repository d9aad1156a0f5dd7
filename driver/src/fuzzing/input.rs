//! Turns a fuzzer's bytes into input that is nearly right, and so gets past magic numbers.

pub use arbitrary::{Result, Unstructured as Input};

/// Feeds a parser, and panics if a property fails. Returns whether the parser accepted the input.
pub type Check = fn(&mut Input<'_>) -> Result<bool>;

/// Runs the check that the first byte chooses.
#[cfg(fuzzing)]
pub fn run(families: &[&[Check]], bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    // An error only means that the bytes ran out.
    let _ = input.choose(&families.concat()).and_then(|check| check(input));
}

/// Runs each check on seeded random bytes. Each parser must accept some inputs and reject some.
#[cfg(test)]
pub fn sample(checks: &[Check], cases: u32) {
    use proptest::prelude::any;
    use proptest::test_runner::TestRunner;

    for (number, check) in checks.iter().enumerate() {
        let taken = std::cell::Cell::new(0);
        let run = TestRunner::new(super::seeds::cases(cases)).run(&any::<u64>(), |seed| {
            let mut bytes = [0; 1024];
            fastrand::Rng::with_seed(seed).fill(&mut bytes);
            taken.set(taken.get() + u32::from(check(&mut Input::new(&bytes))?));
            Ok(())
        });
        run.unwrap_or_else(|why| panic!("check {number}: {why}"));
        let taken = taken.get();
        assert!((cases / 20..cases).contains(&taken), "check {number} took {taken} of {cases}");
    }
}

/// Returns up to `most` of the fuzzer's bytes.
pub fn bytes<'a>(input: &mut Input<'a>, most: usize) -> Result<&'a [u8]> {
    let len = input.int_in_range(0..=most)?;
    input.bytes(len.min(input.len()))
}

/// Usually returns a `meaningful` number. Otherwise returns one near it, a small one, an edge case
/// or any.
pub fn word(input: &mut Input<'_>, meaningful: &[u64]) -> Result<u64> {
    Ok(match input.int_in_range(0..=15)? {
        0..=11 => *input.choose(meaningful)?,
        12 => input.choose(meaningful)?.wrapping_add_signed(input.arbitrary::<i8>()?.into()),
        13 => input.arbitrary::<u8>()?.into(),
        14 => (u64::MAX >> input.int_in_range(0..=63)?).wrapping_add(input.int_in_range(0..=1)?),
        _ => input.arbitrary()?,
    })
}

/// Returns `good` unchanged, or with a few bytes changed, added or cut out.
pub fn damaged(input: &mut Input<'_>, good: impl Into<Vec<u8>>) -> Result<Vec<u8>> {
    let mut result = good.into();
    for _ in 0..*input.choose(&[0, 0, 0, 0, 1, 1, 2, 6])? {
        let at = input.int_in_range(0..=result.len() as u16)? as usize;
        match input.int_in_range(0..=7)? {
            0..=3 => {
                result[at..].iter_mut().zip(bytes(input, 8)?).for_each(|(old, new)| *old = *new);
            }
            4 => drop(result.splice(at..at, bytes(input, 32)?.iter().copied())),
            5 => {
                let (byte, count) = (input.arbitrary()?, input.int_in_range(0..=5000)?);
                result.splice(at..at, vec![byte; count]);
            }
            6 => drop(result.drain(at..result.len().min(at + input.int_in_range(1..=16)?))),
            _ => result.truncate(at),
        }
    }
    Ok(result)
}

/// A well-formed address blob.
pub fn address(input: &mut Input<'_>) -> Result<Vec<u8>> {
    let (incarnation, ips) = (word(input, &[0, 1, 2])? as u32, *input.choose(&[0, 1, 2, 8])?);
    let mut blob = [*b"TLA\x01", incarnation.to_le_bytes()].concat();
    blob.extend([input.arbitrary::<u8>()?; 26]);
    blob.extend([ips, 0, 0, 0, 0, 0]);
    for number in 0..ips {
        let mapped = std::net::Ipv4Addr::new(127, 0, 0, number).to_ipv6_mapped();
        blob.extend(if number % 2 == 0 { mapped } else { std::net::Ipv6Addr::LOCALHOST }.octets());
    }
    Ok(blob)
}
