//! The fuzz check of settings. A refused value changes nothing and its error names the variable. An
//! accepted value cannot overflow later arithmetic.

use std::time::{Duration, Instant};

use super::{MAX_EAGER_BUDGET_BYTES, Settings, VARIABLES};
use crate::fuzzing::input::{Input, Result, bytes, damaged, word};

const WORDS: &[&str] =
    &["auto", "never", "yes", "off", "tcp", "pmi", "lo, 127.0.0.0/8", "localhost:7", "[::1]:7"];
const UNITS: &[&str] = &["", "k", " MiB", "EB", "e3", "ns", "ms", "s", "min", "years", "."];

fn text(input: &mut Input<'_>, good: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&damaged(input, good)?).into())
}

pub fn variable(input: &mut Input<'_>) -> Result<bool> {
    let name = input.choose(VARIABLES)?.name;
    let name = if input.ratio(1, 8)? { text(input, name)? } else { name.into() };
    let mut value = String::new();
    match input.int_in_range(0..=7)? {
        0 => value += &String::from_utf8_lossy(bytes(input, 200)?),
        1 | 2 => value += input.choose(WORDS)?,
        _ => {
            for _ in 0..*input.choose(&[1, 1, 2, 3])? {
                value += &word(input, &[0, 1, 16, 1024, 1_000_000_000, u64::MAX])?.to_string();
                value += input.choose(UNITS)?;
            }
        }
    }
    let value = text(input, &value)?;

    let mut settings = Settings::default();
    let from_environment = Settings::from_variables([((&name).into(), (&value).into())]);
    if let Err(error) = settings.set(&name, &value) {
        assert_eq!(format!("{settings:?}"), format!("{:?}", Settings::default()), "{error}");
        if VARIABLES.iter().any(|known| known.name == name) {
            assert!(error.to_string().starts_with(&name), "{error}");
        }
        return Ok(false);
    }
    if VARIABLES.iter().any(|known| known.name == name) && !value.trim().is_empty() {
        assert_eq!(format!("{:?}", from_environment.unwrap()), format!("{settings:?}"));
    }
    let Settings { driver, join, eager_budget_bytes, max_requests, .. } = settings;
    let times = [driver.connect_timeout, driver.handshake_timeout, driver.host_timeout];
    let closing = Some(driver.close_timeout).filter(|&time| time != Duration::MAX);
    for time in times.into_iter().chain([join.timeout, driver.spin]).chain(closing) {
        assert!(Instant::now().checked_add(time).is_some(), "{name} is {time:?}");
    }
    assert!(max_requests > 0 && eager_budget_bytes <= Some(MAX_EAGER_BUDGET_BYTES));
    assert!(driver.shm.ring_bytes.is_power_of_two());
    Ok(true)
}
