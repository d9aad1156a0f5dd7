//! The words for error codes.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use tautline_ffi_common::lock;

use crate::prelude::*;

/// What is known of error codes. Any thread may ask at any time.
pub struct Glossary {
    /// The class and words of the codes that the program has added, from [`FIRST_ADDED`] up.
    pub added: Vec<(c_int, Vec<u8>)>,
    /// The details of the latest error of each class.
    pub latest: BTreeMap<c_int, String>,
}

pub const FIRST_ADDED: c_int = MPI_ERR_LASTCODE + 1;

pub fn glossary() -> MutexGuard<'static, Glossary> {
    static GLOSSARY: Mutex<Glossary> =
        Mutex::new(Glossary { added: Vec::new(), latest: BTreeMap::new() });
    lock(&GLOSSARY)
}

impl Glossary {
    pub fn added(&mut self, code: c_int) -> Result<&mut (c_int, Vec<u8>)> {
        let index = usize::try_from(i64::from(code) - i64::from(FIRST_ADDED)).ok();
        let entry = index.and_then(|index| self.added.get_mut(index));
        entry.ok_or_else(|| Error::new(MPI_ERR_ARG, format!("no error code {code} has been added")))
    }
}

/// The words for a class that the standard or `mpi-ext.h` defines.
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
