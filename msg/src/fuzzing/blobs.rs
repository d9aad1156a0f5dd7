//! What is read from a blob is written back as one that means the same. No address is dialled.

use super::input::{self, Input, Result, damaged, word};
use crate::{Address, ErrorKind, Key};

pub fn address(input: &mut Input<'_>) -> Result<bool> {
    let blob = input::address(input)?;
    let read = if input.arbitrary()? {
        Address::from_bytes(&damaged(input, blob)?)
    } else {
        String::from_utf8_lossy(&damaged(input, hex::encode(blob))?).parse()
    };
    let Ok(address) = read else { return Ok(false) };
    let blob = address.to_bytes();
    assert!(blob.len() < 256, "{address:?}");
    assert_eq!(Address::from_bytes(&blob).unwrap(), address);
    assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
    assert!(Address::from_bytes(&blob[..blob.len() - 1]).is_err());
    let padding = input::bytes(input, 20)?;
    let is_zeros = padding.iter().all(|&byte| byte == 0);
    assert_eq!(Address::from_bytes(&[&blob, padding].concat()).ok(), is_zeros.then_some(address));
    Ok(true)
}

pub fn key(input: &mut Input<'_>) -> Result<bool> {
    let [id, start, len] = [word(input, &[1 << 63])?, word(input, &[4096])?, word(input, &[0, 8])?];
    let words = [word(input, &[0x1, 0x101, 0x7_0001_0101])?, id, start, len];
    match Key::from_bytes(&damaged(input, bytemuck::cast_slice(&words))?) {
        Ok(key) => {
            let blob = key.to_bytes();
            assert_eq!(Key::from_bytes(&blob).unwrap(), key);
            let [_, id, start, _]: [u64; 4] = bytemuck::pod_read_unaligned(&blob);
            assert!(id != 0 && start.checked_add(key.len() as u64).is_some(), "{key:?}");
            Ok(true)
        }
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Invalid);
            Ok(false)
        }
    }
}
