//! An endpoint's address, and its encoding as bytes.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::types::{Error, other_version};

/// A random id that is unique to one endpoint, and never changes.
pub(crate) type EndpointId = [u8; 16];

/// The most IP addresses that one [`Address`] lists.
pub(crate) const MAX_IPS: usize = 8;

const MAGIC: [u8; 3] = *b"TLA";
const VERSION: u8 = 1;

/// The start of a blob, little-endian. IPv6 or IPv4-mapped addresses follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Fixed {
    magic: [u8; 3],
    version: u8,
    incarnation: u32,
    host: u64,
    id: EndpointId,
    port: u16,
    ips: u8,
    reserved: [u8; 5],
}
crate::assert_layout!(Fixed, 40, magic: 0, version: 3, incarnation: 4, host: 8, id: 16, port: 32, ips: 34);

/// Where one incarnation of an endpoint can be reached. It holds no secret.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub(crate) id: EndpointId,
    pub(crate) incarnation: u32,
    /// Equal for endpoints that share a kernel and a network namespace.
    pub(crate) host: u64,
    pub(crate) port: u16,
    /// Best first. Empty if only its own host can reach the endpoint.
    pub(crate) ips: Arc<[IpAddr]>,
}

impl Address {
    /// How many earlier processes held this endpoint's role.
    pub fn incarnation(&self) -> u32 {
        self.incarnation
    }

    /// A number that is equal for endpoints of one host.
    pub fn host(&self) -> u64 {
        self.host
    }

    /// The address as an opaque blob of under 256 bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let fixed = Fixed {
            magic: MAGIC,
            version: VERSION,
            incarnation: self.incarnation.to_le(),
            host: self.host.to_le(),
            id: self.id,
            port: self.port.to_le(),
            ips: self.ips.len() as u8,
            reserved: [0; 5],
        };
        let mut blob = bytemuck::bytes_of(&fixed).to_vec();
        for ip in self.ips.iter() {
            blob.extend(match ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            });
        }
        blob
    }

    /// Reads what [`Address::to_bytes`] wrote. Zeros after it are ignored.
    pub fn from_bytes(blob: &[u8]) -> Result<Self, AddressError> {
        let bad = AddressError::damaged;
        match blob.strip_prefix(&MAGIC) {
            Some([VERSION, ..] | []) => {}
            Some(&[version, ..]) => {
                return Err(AddressError(other_version("address", version, VERSION)));
            }
            None => return Err(bad("it starts with the wrong bytes")),
        }
        let (fixed, rest) =
            blob.split_at_checked(size_of::<Fixed>()).ok_or_else(|| bad("it is too short"))?;
        let fixed: Fixed = bytemuck::pod_read_unaligned(fixed);
        if usize::from(fixed.ips) > MAX_IPS {
            return Err(bad("it lists too many interfaces"));
        }
        let ips = rest.split_at_checked(16 * usize::from(fixed.ips));
        let (ips, padding) = ips.ok_or_else(|| bad("its end is cut off"))?;
        if padding.iter().any(|&byte| byte != 0) {
            return Err(bad("other bytes follow it"));
        }
        let (ips, _) = ips.as_chunks::<16>();
        Ok(Self {
            id: fixed.id,
            incarnation: u32::from_le(fixed.incarnation),
            host: u64::from_le(fixed.host),
            port: u16::from_le(fixed.port),
            ips: ips.iter().map(|&ip| Ipv6Addr::from(ip).to_canonical()).collect(),
        })
    }
}

/// Why bytes or text are not an [`Address`]. `?` turns it into an error of either crate.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct AddressError(String);

impl AddressError {
    fn damaged(why: impl fmt::Display) -> Self {
        Self(format!("not a Tautline address: {why}"))
    }
}

impl From<AddressError> for Error {
    fn from(error: AddressError) -> Self {
        Self::invalid(error.0)
    }
}

/// The blob in hexadecimal, which [`str::parse`] reads back.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.to_bytes()))
    }
}

impl std::str::FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let blob = hex::decode(text.trim()).map_err(AddressError::damaged)?;
        Self::from_bytes(&blob)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = hex::encode(&self.id[..4]);
        write!(f, "Address({name}.{} at {:?} port {})", self.incarnation, self.ips, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = "544c4101020000000102030405060708101112131415161718191a1b1c1d1e1f\
        e81c02000000000000000000000000000000ffffc000020120010db800000000\
        0000000000000001";

    fn example() -> Address {
        let ips = ["192.0.2.1", "2001:db8::1"].map(|ip| ip.parse().unwrap()).into();
        let id = std::array::from_fn(|index| 0x10 + index as u8);
        Address { id, incarnation: 2, host: 0x0807_0605_0403_0201, port: 7400, ips }
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        assert_eq!(example().to_string(), VERSION_1);
        assert_eq!(VERSION_1.parse::<Address>().unwrap(), example());
    }

    #[test]
    fn only_zeros_may_follow_and_another_version_is_named() {
        let mut blob = [&example().to_bytes()[..], &[0; 4]].concat();
        assert_eq!(Address::from_bytes(&blob).unwrap(), example());
        assert!(Address::from_bytes(&[&blob[..], b"more"].concat()).is_err());
        blob[3] = 2;
        let error = Address::from_bytes(&blob[..8]).unwrap_err().to_string();
        assert!(error.contains("is of version 2"), "{error}");
    }

    #[test]
    fn every_cut_is_refused() {
        let blob = example().to_bytes();
        assert!((0..blob.len()).all(|len| Address::from_bytes(&blob[..len]).is_err()));
    }
}
