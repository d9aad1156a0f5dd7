//! Keeps panics from unwinding into C, and C++ exceptions from unwinding through Rust.

use std::io::Write;

use tautline_ffi_common::catch;

use crate::error::{Error, Result, tautline_error};
use crate::pointer::Out;
use crate::result::*;

/// Describes an error in `to`, unless that is null, and returns the error's result.
#[cold]
pub fn report(error: Error, to: Out<tautline_error>) -> tautline_result {
    if let Ok(to) = to.check("error") {
        to.write(error.describe());
    }
    error.result()
}

/// Runs the body of a call, and turns its error or panic into a result.
#[inline]
pub fn boundary(error: Out<tautline_error>, body: impl FnOnce() -> Result) -> tautline_result {
    match catch(body) {
        Ok(Ok(())) => TAUTLINE_OK,
        Ok(Err(why)) => report(why, error),
        Err(why) => {
            report(Error::new(TAUTLINE_ERROR_INTERNAL, format!("a bug in Tautline: {why}")), error)
        }
    }
}

/// Runs a callback, and aborts if it throws an exception. If the exception went on, the caller
/// would free buffers that peers can still access.
pub fn call_back<R>(callback: impl FnOnce() -> R) -> R {
    struct Abort;

    impl Drop for Abort {
        fn drop(&mut self) {
            // There is nowhere to report a failed write.
            _ = std::io::stderr().write_all(b"tautline: an exception has left a callback\n");
            std::process::abort();
        }
    }

    let guard = Abort;
    let result = callback();
    std::mem::forget(guard);
    result
}
