//! Keys, with which a peer reads or writes exported memory.

use bytemuck::{Pod, Zeroable};

use crate::types::{Error, Result, other_version};

/// The most keys that an endpoint can have exported at once.
pub(crate) const MAX_EXPORTS: usize = 1 << 16;

/// What a key allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Reads.
    Read,
    /// Reads, writes and atomic updates.
    ReadWrite,
}

/// Identifies one export: a slot number in the low 16 bits, and 48 secret random bits above. The
/// random bits reject a key that is guessed, revoked or meant for another endpoint. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KeyId(pub u64);

impl KeyId {
    pub fn slot(self) -> usize {
        self.0 as usize % MAX_EXPORTS
    }
}

/// Lets a peer reach exported memory until the exporter revokes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub(crate) id: KeyId,
    /// The memory's address in the exporting process.
    pub(crate) address: u64,
    pub(crate) len: u64,
    pub(crate) access: Access,
    /// The card's remote key, if the memory is registered with one.
    pub(crate) remote_key: Option<u32>,
    /// Whether the key is for one peer. Its remote key then belongs to the port of that peer's
    /// link, and otherwise to the exporter's first port.
    pub(crate) is_lent: bool,
}

/// A key as bytes, little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wire {
    version: u8,
    writable: u8,
    registered: u8,
    is_lent: u8,
    remote_key: u32,
    id: u64,
    address: u64,
    len: u64,
}
crate::assert_layout!(Wire, 32, version: 0, writable: 1, registered: 2, is_lent: 3, remote_key: 4, id: 8, address: 16, len: 24);

const VERSION: u8 = 1;

impl Key {
    /// How many bytes the key covers.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the key covers no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What the key allows.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Whether the exporter's card serves this key, as atomic updates require.
    pub fn is_on_card(&self) -> bool {
        self.remote_key.is_some()
    }

    /// The key as an opaque blob of at most 128 bytes.
    pub fn to_bytes(&self) -> impl AsRef<[u8]> + use<> {
        bytemuck::cast::<_, [u8; 32]>(Wire {
            version: VERSION,
            writable: (self.access == Access::ReadWrite).into(),
            registered: self.remote_key.is_some().into(),
            is_lent: self.is_lent.into(),
            remote_key: self.remote_key.unwrap_or(0).to_le(),
            id: self.id.0.to_le(),
            address: self.address.to_le(),
            len: self.len.to_le(),
        })
    }

    /// Reads what [`Key::to_bytes`] wrote. Zeros after it are ignored.
    pub fn from_bytes(blob: &[u8]) -> Result<Self> {
        if let Some(&version) = blob.first().filter(|&&version| version > VERSION) {
            return Err(Error::invalid(other_version("key", version, VERSION)));
        }
        let parts = blob.split_at_checked(size_of::<Wire>());
        let parts = parts.filter(|(_, padding)| padding.iter().all(|&byte| byte == 0));
        let wire = parts.map(|(wire, _)| bytemuck::pod_read_unaligned::<Wire>(wire));
        let key = wire.filter(|wire| wire.version == VERSION).map(|wire| Self {
            id: KeyId(u64::from_le(wire.id)),
            address: u64::from_le(wire.address),
            len: u64::from_le(wire.len),
            access: if wire.writable == 0 { Access::Read } else { Access::ReadWrite },
            remote_key: (wire.registered != 0).then_some(u32::from_le(wire.remote_key)),
            is_lent: wire.is_lent != 0,
        });
        key.filter(|key| key.id.0 != 0 && key.address.checked_add(key.len).is_some())
            .ok_or_else(|| Error::invalid("not a Tautline key: it is cut off or damaged"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = "010101000d0c0b0a070001000000008000100000007f00000010000000000000";
    const EXAMPLE: Key = Key {
        id: KeyId(1 << 63 | 0x1_0007),
        address: 0x7f00_0000_1000,
        len: 4096,
        access: Access::ReadWrite,
        remote_key: Some(0x0a0b_0c0d),
        is_lent: false,
    };

    #[test]
    fn version_1_keeps_its_bytes() {
        assert_eq!(hex::encode(EXAMPLE.to_bytes()), VERSION_1);
        assert_eq!(Key::from_bytes(&hex::decode(VERSION_1).unwrap()).unwrap(), EXAMPLE);
    }

    #[test]
    fn padding_is_ignored_and_another_version_is_refused() {
        let mut blob = [EXAMPLE.to_bytes().as_ref(), &[0; 96]].concat();
        assert_eq!(Key::from_bytes(&blob).unwrap(), EXAMPLE);
        assert!(Key::from_bytes(&[&blob[..], b"more"].concat()).is_err());
        blob[0] = 2;
        let error = Key::from_bytes(&blob).unwrap_err().to_string();
        assert!(error.contains("is of version 2"), "{error}");
    }

    #[test]
    fn every_cut_is_refused_and_so_are_zeros() {
        let blob = EXAMPLE.to_bytes();
        assert!((0..32).all(|len| Key::from_bytes(&blob.as_ref()[..len]).is_err()));
        assert!(Key::from_bytes(&[0; 128]).is_err());
    }
}
