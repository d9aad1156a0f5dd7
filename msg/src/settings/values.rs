//! Values as people type them. Each function gets trimmed text and gives `None` for a bad value.

use std::net::Ipv6Addr;
use std::ops::RangeBounds;
use std::str::FromStr;
use std::time::Duration;

/// Short enough that adding it to the clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
}

pub fn flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "y" | "on" | "true" | "1" => Some(true),
        "no" | "n" | "off" | "false" | "0" => Some(false),
        _ => None,
    }
}

/// `auto`, or what `parse` takes.
pub fn or_auto<T>(text: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    if text.eq_ignore_ascii_case("auto") { Some(None) } else { parse(text).map(Some) }
}

pub fn number<T: FromStr + PartialOrd>(text: &str, range: impl RangeBounds<T>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))
}

/// Bytes or items, where `k`, `kB` and `KiB` all mean 1,024.
pub fn size<T: TryFrom<u64> + PartialOrd>(text: &str, range: impl RangeBounds<T>) -> Option<T> {
    let size = parse_size::Config::new().with_binary().parse_size(within(19, text)?).ok()?;
    T::try_from(size).ok().filter(|size| range.contains(size))
}

/// Up to a year, with a unit unless it is 0.
pub fn time(text: &str) -> Option<Duration> {
    let time = humantime::parse_duration(&within(11, text)?.to_lowercase()).ok()?;
    (time <= LONGEST).then_some(time)
}

/// A [`time`], or `never` for `Duration::MAX`, which no clock can reach.
pub fn time_or_never(text: &str) -> Option<Duration> {
    if text.eq_ignore_ascii_case("never") { Some(Duration::MAX) } else { time(text) }
}

/// The parsers can overflow and panic on more digits than their callers here allow.
fn within(digits: usize, text: &str) -> Option<&str> {
    (text.bytes().filter(u8::is_ascii_digit).count() <= digits).then_some(text)
}

pub fn timeout(text: &str) -> Option<Duration> {
    time(text).filter(|time| !time.is_zero())
}

pub fn list(text: &str) -> Vec<String> {
    text.split([',', ' ']).filter(|item| !item.is_empty()).map(Into::into).collect()
}

/// `host:port` or `[IPv6]:port`.
pub fn host_and_port(text: &str) -> Option<(String, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().is_ok().then_some(ip)?,
        None => Some(host).filter(|host| !host.is_empty() && !host.contains([':', '/', ' ']))?,
    };
    Some((host.into(), number(port, 1..)?))
}
