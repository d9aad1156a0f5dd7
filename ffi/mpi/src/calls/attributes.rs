//! Attributes and names of communicators, datatypes and windows.

use std::sync::atomic::{AtomicI32, Ordering};

use crate::attribute::{self, Kind};
use crate::datatype::DATATYPES;
use crate::prelude::*;
use crate::{communicator, error_code, runtime, window};

/// Defines the attribute calls for each kind of object.
macro_rules! keys {
    ($($kind:ident, $handle:ty, $object:expr, $predefined:expr;
       $create:ident, $free:ident, $set:ident, $get:ident, $delete:ident;)+) => {$(
        pub fn $create(
            copy: Callback<MPI_Copy_function>,
            delete: Callback<MPI_Delete_function>,
            keyval: Out<c_int>,
            extra: Buf,
        ) -> Result {
            keyval.set_with(|| attribute::create_key(Kind::$kind, copy, delete, extra.address()))
        }

        pub fn $free(keyval: Out<c_int>) -> Result {
            attribute::free_key(&*attribute::key(Kind::$kind, keyval.get()?)?);
            keyval.set(MPI_KEYVAL_INVALID)
        }

        pub fn $set(handle: $handle, keyval: c_int, value: Buf) -> Result {
            let object = $object(handle)?;
            object.attributes.set(handle.0, attribute::key(Kind::$kind, keyval)?, value.address())
        }

        pub fn $get(handle: $handle, keyval: c_int, value: Buf, flag: Out<c_int>) -> Result {
            let object = $object(handle)?;
            let found = match $predefined(&*object, keyval) {
                Some(found) => found,
                None => object.attributes.get(&*attribute::key(Kind::$kind, keyval)?),
            };
            found.map_or(Ok(()), |found| value.as_pointer_out().set(found))?;
            flag.set(found.is_some().into())
        }

        pub fn $delete(handle: $handle, keyval: c_int) -> Result {
            $object(handle)?.attributes.delete(handle.0, &*attribute::key(Kind::$kind, keyval)?)
        }
    )+};
}

keys! {
    Comm, MPI_Comm, communicator::get, |_, key| predefined_on_comm(key);
    MPI_Comm_create_keyval, MPI_Comm_free_keyval, MPI_Comm_set_attr, MPI_Comm_get_attr,
    MPI_Comm_delete_attr;

    Type, MPI_Datatype, |handle| DATATYPES.get(handle), |_, _| None;
    MPI_Type_create_keyval, MPI_Type_free_keyval, MPI_Type_set_attr, MPI_Type_get_attr,
    MPI_Type_delete_attr;

    Win, MPI_Win, window::get, |window: &window::Window, key| window.predefined(key).map(Some);
    MPI_Win_create_keyval, MPI_Win_free_keyval, MPI_Win_set_attr, MPI_Win_get_attr,
    MPI_Win_delete_attr;
}

// The names that MPI-1 had for them.
pub use {
    MPI_Comm_create_keyval as MPI_Keyval_create, MPI_Comm_delete_attr as MPI_Attr_delete,
    MPI_Comm_free_keyval as MPI_Keyval_free, MPI_Comm_get_attr as MPI_Attr_get,
    MPI_Comm_set_attr as MPI_Attr_put,
};

/// `None` if `key` is not predefined. Otherwise the address of the attribute's value, if it has
/// one.
fn predefined_on_comm(key: c_int) -> Option<Option<usize>> {
    static VALUES: [AtomicI32; 7] = [const { AtomicI32::new(0) }; 7];
    let value = match key {
        MPI_TAG_UB => c_int::MAX,
        MPI_IO => MPI_ANY_SOURCE,
        MPI_HOST => MPI_PROC_NULL,
        MPI_WTIME_IS_GLOBAL => 0,
        MPI_LASTUSEDCODE => error_code::last_used(),
        MPI_UNIVERSE_SIZE => runtime::endpoint().ok()?.world().size() as c_int,
        MPI_APPNUM => return Some(None),
        _ => return None,
    };
    let place = &VALUES[(key - MPI_TAG_UB) as usize];
    // Relaxed: pairs with nothing, as the program orders its calls and its reads.
    place.store(value, Ordering::Relaxed);
    Some(Some(Buf::to(place).address()))
}

macro_rules! names {
    ($($handle:ty, $null:ident, $object:expr, $set:ident, $get:ident;)+) => {$(
        pub fn $set(handle: $handle, name: In<u8>) -> Result {
            let (object, mut name) = ($object(handle)?, name.text_within(MPI_MAX_OBJECT_NAME)?);
            name.truncate(name.trim_ascii_end().len());
            object.name.replace(name);
            Ok(())
        }

        pub fn $get(handle: $handle, name: Out<u8>, resultlen: Out<c_int>) -> Result {
            if handle == $null {
                let text = stringify!($null).as_bytes();
                return resultlen.set(name.set_text(text, MPI_MAX_OBJECT_NAME)?);
            }
            let object = $object(handle)?;
            resultlen.set(name.set_text(&object.name.borrow(), MPI_MAX_OBJECT_NAME)?)
        }
    )+};
}

names! {
    MPI_Comm, MPI_COMM_NULL, communicator::get, MPI_Comm_set_name, MPI_Comm_get_name;
    MPI_Datatype, MPI_DATATYPE_NULL, |handle| DATATYPES.get(handle),
        MPI_Type_set_name, MPI_Type_get_name;
    MPI_Win, MPI_WIN_NULL, window::get, MPI_Win_set_name, MPI_Win_get_name;
}
