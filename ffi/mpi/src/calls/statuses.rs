//! Reading and writing a status.

use crate::datatype;
use crate::prelude::*;

/// A number as the result of a call, or `MPI_UNDEFINED` if there is none or it does not fit.
pub fn defined<T: TryFrom<usize> + From<c_int>>(number: Option<usize>) -> T {
    number.and_then(|number| number.try_into().ok()).unwrap_or(MPI_UNDEFINED.into())
}

pub fn MPI_Get_count(status: In<MPI_Status>, datatype: MPI_Datatype, count: Out<c_int>) -> Result {
    let (bytes, size) = (status.get()?.bytes, datatype::map(datatype)?.size);
    count.set(defined(bytes.is_multiple_of(size).then(|| bytes / size.max(1))))
}

pub fn MPI_Get_elements(
    status: In<MPI_Status>,
    datatype: MPI_Datatype,
    count: Out<c_int>,
) -> Result {
    count.set(defined(datatype::map(datatype)?.elements_in(status.get()?.bytes)))
}

pub fn MPI_Get_elements_x(
    status: In<MPI_Status>,
    datatype: MPI_Datatype,
    count: Out<MPI_Count>,
) -> Result {
    count.set(defined(datatype::map(datatype)?.elements_in(status.get()?.bytes)))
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
    count: c_int,
) -> Result {
    MPI_Status_set_elements_x(status, datatype, count.into())
}

pub fn MPI_Status_set_elements_x(
    status: Out<MPI_Status>,
    datatype: MPI_Datatype,
    count: MPI_Count,
) -> Result {
    status.slice(1)?[0].bytes =
        datatype::map(datatype)?.bytes_of(natural(count, MPI_ERR_COUNT)?)?;
    Ok(())
}
