//! C++ exceptions from the program's callbacks.
//!
//! An exception is caught as it leaves the callback, and is carried in an error. The call then
//! cleans up as after any error, and `boundary` throws the exception again.

use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};

use crate::abi::MPI_ERR_OTHER;
use crate::process::{self, Scope};

type Body = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

unsafe extern "C" {
    fn tautline_catch(body: Body, data: *mut c_void) -> *mut c_void;
    fn _Unwind_DeleteException(exception: *mut c_void);
}

unsafe extern "C-unwind" {
    fn _Unwind_RaiseException(exception: *mut c_void) -> c_int;
}

/// A caught exception. Dropping this destroys the exception.
pub struct Exception(NonNull<c_void>);

/// Runs a callback, and catches any exception that it throws.
pub fn catch(mut function: impl FnMut()) -> Result<(), Exception> {
    unsafe extern "C-unwind" fn run(function: *mut c_void) -> *mut c_void {
        // SAFETY: `catch` passes the address of such a reference, and waits for this call.
        unsafe { (*function.cast::<&mut dyn FnMut()>())() };
        null_mut()
    }
    let mut function: &mut dyn FnMut() = &mut function;
    // SAFETY: `run` gets the data that it expects, and returns null.
    let thrown = unsafe { tautline_catch(run, (&raw mut function).cast()) };
    NonNull::new(thrown).map_or(Ok(()), |thrown| Err(Exception(thrown)))
}

impl Exception {
    /// Throws the exception again. Inside Rust's `catch_unwind`, that would abort the process.
    pub fn throw(self, call: &str) -> ! {
        // SAFETY: this owned the exception, which no handler has begun to catch. The call returns
        // only if there is no handler.
        unsafe { _Unwind_RaiseException(std::mem::ManuallyDrop::new(self).0.as_ptr()) };
        let why = format!("{call}: nothing catches the exception that a callback has thrown");
        process::abort(&why, MPI_ERR_OTHER, Scope::Job)
    }
}

impl Drop for Exception {
    fn drop(&mut self) {
        // SAFETY: this owned the exception, and nothing else refers to it.
        unsafe { _Unwind_DeleteException(self.0.as_ptr()) };
    }
}
