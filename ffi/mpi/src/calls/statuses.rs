//! Reading and writing a status.

use crate::datatype;
use crate::prelude::*;

/// An `int` or an `MPI_Count`, so that one function serves a call and its `_x` form.
pub trait Count: Copy + TryFrom<usize> + From<c_int> + Into<i64> {}

impl Count for c_int {}
impl Count for MPI_Count {}

/// A number as the result of a call, or `MPI_UNDEFINED` if there is none or it does not fit.
pub fn or_undefined<T: Count>(number: Option<usize>) -> T {
    number.and_then(|number| number.try_into().ok()).unwrap_or(MPI_UNDEFINED.into())
}

pub use {
    MPI_Get_elements as MPI_Get_elements_x, MPI_Status_set_elements as MPI_Status_set_elements_x,
};

pub fn MPI_Get_count(status: In<MPI_Status>, datatype: MPI_Datatype, count: Out<c_int>) -> Result {
    let (bytes, size) = (status.get()?.bytes, datatype::map(datatype)?.size());
    count.set(or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1))))
}

pub fn MPI_Get_elements(
    status: In<MPI_Status>,
    datatype: MPI_Datatype,
    count: Out<impl Count>,
) -> Result {
    count.set(or_undefined(datatype::map(datatype)?.elements_in(status.get()?.bytes)))
}

pub fn MPI_Test_cancelled(status: In<MPI_Status>, flag: Out<c_int>) -> Result {
    flag.set(status.get()?.cancelled)
}

pub fn MPI_Status_set_cancelled(status: Out<MPI_Status>, flag: c_int) -> Result {
    status.slice(1)?[0].cancelled = (flag != 0).into();
    Ok(())
}

pub fn MPI_Status_set_elements(
    status: Out<MPI_Status>,
    datatype: MPI_Datatype,
    count: impl Count,
) -> Result {
    status.slice(1)?[0].bytes =
        datatype::map(datatype)?.bytes_of(natural(count, MPI_ERR_COUNT)?)?;
    Ok(())
}
