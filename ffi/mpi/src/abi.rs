//! The types and constants of the standard ABI.

use std::ffi::{c_int, c_void};

use bytemuck::TransparentWrapper;
use static_assertions::{assert_eq_align, assert_eq_size};

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// An address, or the distance between two.
pub type MPI_Aint = isize;
/// A count that may not fit an `int`.
pub type MPI_Count = i64;
/// A position in a file.
pub type MPI_Offset = i64;

pub(crate) type MPI_User_function =
    unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, *mut c_int, *mut MPI_Datatype);
pub(crate) type MPI_Comm_errhandler_function =
    unsafe extern "C-unwind" fn(*mut usize, *mut c_int, ...);
pub(crate) type MPI_Win_errhandler_function = MPI_Comm_errhandler_function;
pub(crate) type MPI_Copy_function =
    unsafe extern "C-unwind" fn(usize, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
pub(crate) type MPI_Comm_copy_attr_function = MPI_Copy_function;
pub(crate) type MPI_Type_copy_attr_function = MPI_Copy_function;
pub(crate) type MPI_Win_copy_attr_function = MPI_Copy_function;
pub(crate) type MPI_Delete_function =
    unsafe extern "C-unwind" fn(usize, c_int, usize, usize) -> c_int;
pub(crate) type MPI_Comm_delete_attr_function = MPI_Delete_function;
pub(crate) type MPI_Type_delete_attr_function = MPI_Delete_function;
pub(crate) type MPI_Win_delete_attr_function = MPI_Delete_function;

/// A handle. C declares it as a pointer, but it is only a number and is never dereferenced.
pub(crate) trait Handle: Copy + PartialEq + TransparentWrapper<usize> {
    const NULL: Self;
    const NOUN: &str;
    /// The error class for an invalid handle of this type.
    const CLASS: c_int;
}

macro_rules! handles {
    ($($name:ident, $null:ident, $class:ident, $noun:literal;)+) => {$(
        #[doc = concat!("Names one ", $noun, ".")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, TransparentWrapper)]
        #[repr(transparent)]
        pub struct $name(pub usize);

        impl Handle for $name {
            const NULL: Self = $null;
            const NOUN: &str = $noun;
            const CLASS: c_int = $class;
        }
    )+};
}

handles! {
    MPI_Comm, MPI_COMM_NULL, MPI_ERR_COMM, "communicator";
    MPI_Datatype, MPI_DATATYPE_NULL, MPI_ERR_TYPE, "datatype";
    MPI_Errhandler, MPI_ERRHANDLER_NULL, MPI_ERR_ERRHANDLER, "error handler";
    MPI_File, MPI_FILE_NULL, MPI_ERR_FILE, "file";
    MPI_Group, MPI_GROUP_NULL, MPI_ERR_GROUP, "group";
    MPI_Info, MPI_INFO_NULL, MPI_ERR_INFO, "info object";
    MPI_Message, MPI_MESSAGE_NULL, MPI_ERR_REQUEST, "message";
    MPI_Op, MPI_OP_NULL, MPI_ERR_OP, "operation";
    MPI_Request, MPI_REQUEST_NULL, MPI_ERR_REQUEST, "request";
    MPI_Session, MPI_SESSION_NULL, MPI_ERR_SESSION, "session";
    MPI_Win, MPI_WIN_NULL, MPI_ERR_WIN, "window";
}

/// What a completed operation reports.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct MPI_Status {
    pub(crate) source: c_int,
    pub(crate) tag: c_int,
    pub(crate) error: c_int,
    pub(crate) cancelled: c_int,
    pub(crate) bytes: usize,
    spare: [c_int; 2],
}

assert_eq_size!(MPI_Status, [c_int; 8]);
assert_eq_align!(MPI_Status, c_int);

impl MPI_Status {
    pub(crate) const EMPTY: Self = Self {
        source: MPI_ANY_SOURCE,
        tag: MPI_ANY_TAG,
        error: MPI_SUCCESS,
        cancelled: 0,
        bytes: 0,
        spare: [0; 2],
    };
    pub(crate) const FROM_PROC_NULL: Self = Self { source: MPI_PROC_NULL, ..Self::EMPTY };
}

impl From<tautline::Status> for MPI_Status {
    #[inline]
    fn from(status: tautline::Status) -> Self {
        let (source, tag) = (status.source as c_int, status.tag as c_int);
        Self { source, tag, bytes: status.bytes, ..Self::EMPTY }
    }
}
