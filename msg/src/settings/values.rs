//! Parsers of setting values. Each takes trimmed text, and returns `None` for a bad value.

use std::ops::RangeBounds;
use std::str::FromStr;
use std::time::Duration;

/// The longest time that a setting takes. Adding it to the clock cannot overflow.
const MAX_TIME: Duration = Duration::from_secs(366 * 24 * 3600);

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
}

/// Parses `auto` as `Some(None)`, and anything else with `parse`.
pub fn or_auto<T>(text: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    if text.eq_ignore_ascii_case("auto") { Some(None) } else { parse(text).map(Some) }
}

pub fn number<T: FromStr + PartialOrd>(text: &str, range: impl RangeBounds<T>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))
}

/// Parses an InfiniBand partition key, in hexadecimal after `0x` or else in decimal. The bits below
/// the top one must name a partition.
pub fn partition_key(text: &str) -> Option<u16> {
    let key = text.strip_prefix("0x").map_or(text.parse(), |hex| u16::from_str_radix(hex, 16));
    key.ok().filter(|key| key & 0x7fff != 0)
}

/// Parses a number of bytes or items. `k`, `kB` and `KiB` all mean 1,024.
pub fn size<T: TryFrom<u64> + PartialOrd>(text: &str, range: impl RangeBounds<T>) -> Option<T> {
    let size = parse_size::Config::new().with_binary().parse_size(limit_digits(19, text)?).ok()?;
    T::try_from(size).ok().filter(|size| range.contains(size))
}

/// Parses a time of up to a year. Any time but 0 needs a unit.
pub fn time(text: &str) -> Option<Duration> {
    let time = humantime::parse_duration(&limit_digits(11, text)?.to_lowercase()).ok()?;
    (time <= MAX_TIME).then_some(time)
}

/// Parses a [`time`], or `never` as `Duration::MAX`.
pub fn time_or_never(text: &str) -> Option<Duration> {
    if text.eq_ignore_ascii_case("never") { Some(Duration::MAX) } else { time(text) }
}

/// Rejects text with more than `digits` digits, on which `parse_size` and `humantime` can panic.
fn limit_digits(digits: usize, text: &str) -> Option<&str> {
    (text.bytes().filter(u8::is_ascii_digit).count() <= digits).then_some(text)
}

/// Parses a [`time`] other than 0.
pub fn timeout(text: &str) -> Option<Duration> {
    time(text).filter(|time| !time.is_zero())
}

pub fn list(text: &str) -> Vec<String> {
    text.split([',', ' ']).filter(|item| !item.is_empty()).map(Into::into).collect()
}
