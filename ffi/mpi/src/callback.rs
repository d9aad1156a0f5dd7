//! Function pointers from C. The caller's promise in `pointer.rs` covers them too.

use std::ffi::c_int;

use tautline_ffi_common::BadPointer;

use crate::abi::*;
use crate::error::Result;
use crate::exception::catch;
use crate::pointer::{Buf, bad_pointer};

/// A pointer to a function of type `F`, or a small number that stands for a predefined function.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Callback<F>(usize, std::marker::PhantomData<F>);

impl<F: Copy> Callback<F> {
    pub fn address(self) -> usize {
        self.0
    }

    fn function(self) -> Option<F> {
        // SAFETY: the caller's promise; `F` is a pointer to a function.
        (self.0 > MPI_DUP_FN).then(|| unsafe { std::mem::transmute_copy(&self.0) })
    }

    pub fn check(self) -> Result<Self> {
        self.function().map(|_| self).ok_or_else(|| bad_pointer(BadPointer::Null))
    }
}

impl Callback<MPI_User_function> {
    pub fn call(
        self,
        from: Buf,
        into: Buf,
        mut count: c_int,
        mut datatype: MPI_Datatype,
    ) -> Result {
        let [from, into] =
            [from, into].map(|buf| std::ptr::with_exposed_provenance_mut(buf.address()));
        let Some(function) = self.function() else { return Ok(()) };
        // SAFETY: the caller's promise.
        Ok(catch(|| unsafe { function(from, into, &mut count, &mut datatype) })?)
    }
}

impl Callback<MPI_Comm_errhandler_function> {
    pub fn call(self, mut handle: usize, mut code: c_int) -> Result {
        let Some(function) = self.function() else { return Ok(()) };
        // SAFETY: the caller's promise. The null is for handlers that read a variadic argument.
        Ok(catch(|| unsafe { function(&mut handle, &mut code, std::ptr::null::<u8>()) })?)
    }
}

impl Callback<MPI_Copy_function> {
    /// Returns the function's code, and the copy's value if there is to be one.
    pub fn call(
        self,
        old: usize,
        key: c_int,
        extra: usize,
        value: usize,
    ) -> Result<(c_int, Option<usize>)> {
        let Some(function) = self.function() else {
            return Ok((MPI_SUCCESS, (self.0 == MPI_DUP_FN).then_some(value)));
        };
        let (mut code, mut copy, mut wanted) = (MPI_SUCCESS, 0, 0);
        // SAFETY: the caller's promise.
        catch(|| code = unsafe { function(old, key, extra, value, &mut copy, &mut wanted) })?;
        Ok((code, (wanted != 0).then_some(copy)))
    }
}

impl Callback<MPI_Delete_function> {
    pub fn call(self, object: usize, key: c_int, value: usize, extra: usize) -> Result<c_int> {
        let mut code = MPI_SUCCESS;
        if let Some(function) = self.function() {
            // SAFETY: the caller's promise.
            catch(|| code = unsafe { function(object, key, value, extra) })?;
        }
        Ok(code)
    }
}
