//! Info objects, which any thread may use at any time.

use std::sync::{LazyLock, Mutex, MutexGuard};

use tautline_ffi_common::lock;

use crate::communicator::view;
use crate::prelude::*;
use crate::table::Table;
use crate::window;

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

fn objects() -> MutexGuard<'static, Table<MPI_Info, Pairs>> {
    static OBJECTS: LazyLock<Mutex<Table<MPI_Info, Pairs>>> = LazyLock::new(|| {
        let command = std::env::args_os().take(1).map(|name| name.into_encoded_bytes());
        let mut table = Table::new();
        table.define(MPI_INFO_ENV, command.map(|name| (b"command".to_vec(), name)).collect());
        Mutex::new(table)
    });
    lock(&OBJECTS)
}

/// Checks the info argument of a call that ignores all hints.
pub fn hints(info: MPI_Info) -> Result {
    if info == MPI_INFO_NULL { Ok(()) } else { objects().get(info).map(drop) }
}

/// The value of one hint of a call, if it is there.
pub fn hint(info: MPI_Info, key: &[u8]) -> Result<Option<Vec<u8>>> {
    if info == MPI_INFO_NULL { Ok(None) } else { value_of(info, key) }
}

fn value_of(info: MPI_Info, key: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(objects().get(info)?.iter().find(|pair| pair.0 == key).map(|pair| pair.1.clone()))
}

fn key_of<'call>(key: In<u8>) -> Result<&'call [u8]> {
    let key = key.text().map_err(|error| error.or_class(MPI_ERR_INFO_KEY))?;
    let fits = (1..MPI_MAX_INFO_KEY as usize).contains(&key.len());
    ensure!(fits, MPI_ERR_INFO_KEY, "a key has from 1 to {} characters", MPI_MAX_INFO_KEY - 1);
    Ok(key)
}

/// Sets `flag`, and returns the value if there is one.
fn look_up(info: MPI_Info, key: In<u8>, flag: Out<c_int>) -> Result<Option<Vec<u8>>> {
    let value = value_of(info, key_of(key)?)?;
    flag.set(value.is_some().into()).map(|()| value)
}

pub fn MPI_Info_create(info: Out<MPI_Info>) -> Result {
    info.set_with(|| objects().insert(Pairs::new()))
}

pub fn MPI_Info_dup(info: MPI_Info, newinfo: Out<MPI_Info>) -> Result {
    let mut objects = objects();
    let pairs = objects.get(info)?.clone();
    newinfo.set_with(|| objects.insert(pairs))
}

pub fn MPI_Info_free(info: Out<MPI_Info>) -> Result {
    objects().remove(info.get()?)?;
    info.set(MPI_INFO_NULL)
}

pub fn MPI_Info_set(info: MPI_Info, key: In<u8>, value: In<u8>) -> Result {
    let key = key_of(key)?;
    let value = value.text().map_err(|error| error.or_class(MPI_ERR_INFO_VALUE))?;
    let fits = value.len() < MPI_MAX_INFO_VAL as usize;
    ensure!(fits, MPI_ERR_INFO_VALUE, "a value has at most {} characters", MPI_MAX_INFO_VAL - 1);
    let (new, mut objects) = ((key.to_vec(), value.to_vec()), objects());
    let pairs = objects.get_mut(info)?;
    match pairs.iter_mut().find(|pair| pair.0 == key) {
        Some(pair) => *pair = new,
        None => pairs.push(new),
    }
    Ok(())
}

pub fn MPI_Info_delete(info: MPI_Info, key: In<u8>) -> Result {
    let (key, mut objects) = (key_of(key)?, objects());
    let pairs = objects.get_mut(info)?;
    let Some(index) = pairs.iter().position(|pair| pair.0 == key) else {
        bail!(MPI_ERR_INFO_NOKEY, "there is no key {:?}", String::from_utf8_lossy(key));
    };
    pairs.remove(index);
    Ok(())
}

pub fn MPI_Info_get(
    info: MPI_Info,
    key: In<u8>,
    valuelen: c_int,
    value: Out<u8>,
    flag: Out<c_int>,
) -> Result {
    natural(valuelen, MPI_ERR_ARG)?;
    let Some(text) = look_up(info, key, flag)? else { return Ok(()) };
    value.set_text(&text, valuelen.saturating_add(1)).map(drop)
}

pub fn MPI_Info_get_string(
    info: MPI_Info,
    key: In<u8>,
    buflen: Out<c_int>,
    value: Out<u8>,
    flag: Out<c_int>,
) -> Result {
    let Some(text) = look_up(info, key, flag)? else { return Ok(()) };
    if natural(buflen.get()?, MPI_ERR_ARG)? > 0 {
        value.set_text(&text, buflen.get()?)?;
    }
    buflen.set(text.len() as c_int + 1)
}

pub fn MPI_Info_get_valuelen(
    info: MPI_Info,
    key: In<u8>,
    valuelen: Out<c_int>,
    flag: Out<c_int>,
) -> Result {
    look_up(info, key, flag)?.map_or(Ok(()), |text| valuelen.set(text.len() as c_int))
}

pub fn MPI_Info_get_nkeys(info: MPI_Info, nkeys: Out<c_int>) -> Result {
    nkeys.set(objects().get(info)?.len() as c_int)
}

pub fn MPI_Info_get_nthkey(info: MPI_Info, n: c_int, key: Out<u8>) -> Result {
    match objects().get(info)?.get(n as usize) {
        Some(pair) => key.set_text(&pair.0, MPI_MAX_INFO_KEY).map(drop),
        None => bail!(MPI_ERR_ARG, "there is no key number {n}"),
    }
}

pub fn MPI_Comm_set_info(comm: MPI_Comm, info: MPI_Info) -> Result {
    view(comm).and(hints(info))
}

pub fn MPI_Comm_get_info(comm: MPI_Comm, info_used: Out<MPI_Info>) -> Result {
    view(comm).and_then(|_| MPI_Info_create(info_used))
}

pub fn MPI_Win_set_info(win: MPI_Win, info: MPI_Info) -> Result {
    window::get(win).and(hints(info))
}

pub fn MPI_Win_get_info(win: MPI_Win, info_used: Out<MPI_Info>) -> Result {
    window::get(win).and_then(|_| MPI_Info_create(info_used))
}
