//! The texts of error codes, and the codes that a program adds. Any thread may use them at any
//! time.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tautline_ffi_common::lock;

use crate::prelude::*;

const FIRST_ADDED: c_int = MPI_ERR_LASTCODE + 1;

struct AddedCode {
    class: c_int,
    text: Vec<u8>,
}

/// The codes that the program has added, from [`FIRST_ADDED`] up.
static ADDED: Mutex<Vec<AddedCode>> = Mutex::new(Vec::new());
/// The details of the latest error of each predefined class.
static LATEST: Mutex<BTreeMap<c_int, String>> = Mutex::new(BTreeMap::new());

fn with_added<T>(code: c_int, body: impl FnOnce(&mut AddedCode) -> T) -> Result<T> {
    let index = usize::try_from(i64::from(code) - i64::from(FIRST_ADDED)).ok();
    let found = index.and_then(|index| lock(&ADDED).get_mut(index).map(body));
    found.ok_or_else(|| Error::new(MPI_ERR_ARG, format!("no error code {code} has been added")))
}

/// Adds a code to `class`, or adds a class.
pub fn add(class: Option<c_int>) -> Result<c_int> {
    let mut added = lock(&ADDED);
    let code = FIRST_ADDED + added.len() as c_int;
    heap::push(&mut added, AddedCode { class: class.unwrap_or(code), text: Vec::new() })?;
    Ok(code)
}

pub fn last_used() -> c_int {
    MPI_ERR_LASTCODE + lock(&ADDED).len() as c_int
}

pub fn class(code: c_int) -> Result<c_int> {
    if describe(code).is_some() { Ok(code) } else { with_added(code, |added| added.class) }
}

pub fn text(code: c_int) -> Result<Vec<u8>> {
    let Some(words) = describe(code) else { return with_added(code, |added| added.text.clone()) };
    Ok(match lock(&LATEST).get(&code) {
        Some(detail) => format!("{words} (most recently {detail})").into_bytes(),
        None => words.into(),
    })
}

pub fn set_text(code: c_int, text: Vec<u8>) -> Result {
    with_added(code, |added| added.text = text)
}

/// Keeps the details of an error for [`text`].
pub fn record(class: c_int, detail: &str) {
    if describe(class).is_some() {
        lock(&LATEST).insert(class, detail.into());
    }
}

/// The text of a class that the standard or `mpi-ext.h` defines.
pub fn describe(class: c_int) -> Option<&'static str> {
    macro_rules! words {
        ($($class:ident $words:literal,)+) => {
            match class {
                $($class => Some(concat!(stringify!($class), ": ", $words)),)+
                0..=MPI_ERR_ABI | MPI_ERR_LASTCODE => Some("an error of a part of MPI that is absent"),
                _ => None,
            }
        };
    }
    words! {
        MPI_SUCCESS "no error",
        MPI_ERR_BUFFER "invalid buffer",
        MPI_ERR_COUNT "invalid count",
        MPI_ERR_TYPE "invalid datatype",
        MPI_ERR_TAG "invalid tag",
        MPI_ERR_COMM "invalid communicator",
        MPI_ERR_RANK "invalid rank",
        MPI_ERR_REQUEST "invalid request",
        MPI_ERR_ROOT "invalid root",
        MPI_ERR_GROUP "invalid group",
        MPI_ERR_OP "invalid reduction operation",
        MPI_ERR_TOPOLOGY "invalid topology",
        MPI_ERR_DIMS "invalid dimensions",
        MPI_ERR_ARG "invalid argument",
        MPI_ERR_UNKNOWN "unknown error",
        MPI_ERR_TRUNCATE "message truncated",
        MPI_ERR_OTHER "an error of no other class",
        MPI_ERR_INTERN "a bug in the library",
        MPI_ERR_PENDING "the request is still open",
        MPI_ERR_IN_STATUS "the statuses say which requests failed",
        MPI_ERR_ASSERT "invalid assertion",
        MPI_ERR_BASE "invalid base address",
        MPI_ERR_DISP "invalid displacement",
        MPI_ERR_INFO_KEY "invalid info key",
        MPI_ERR_INFO_NOKEY "no such info key",
        MPI_ERR_INFO_VALUE "invalid info value",
        MPI_ERR_INFO "invalid info object",
        MPI_ERR_KEYVAL "invalid attribute key",
        MPI_ERR_LOCKTYPE "invalid lock type",
        MPI_ERR_NO_MEM "out of memory",
        MPI_ERR_NOT_SAME "the ranks' collective calls differ",
        MPI_ERR_RMA_RANGE "outside the target's window",
        MPI_ERR_RMA_SYNC "wrong synchronisation of a window",
        MPI_ERR_SIZE "invalid size",
        MPI_ERR_UNSUPPORTED_OPERATION "not supported",
        MPI_ERR_WIN "invalid window",
        MPI_ERR_VALUE_TOO_LARGE "a value is too large to store",
        MPI_ERR_ERRHANDLER "invalid error handler",
        MPIX_ERR_PROC_FAILED "a process has failed",
        MPIX_ERR_PROC_FAILED_PENDING "a process has failed, and the receive is still open",
        MPIX_ERR_REVOKED "the communicator has been revoked",
    }
}
