//! Committing, freeing and querying datatypes, and `MPI_Pack` and `MPI_Unpack`.

use bytemuck::Pod;

use super::statuses::{Count, or_undefined};
use crate::communicator::view;
use crate::datatype::{self, DATATYPES, Datatype};
use crate::memory::Items;
use crate::pointer::Span;
use crate::prelude::*;
use crate::table::is_predefined;

pub fn MPI_Type_commit(datatype: Out<MPI_Datatype>) -> Result {
    DATATYPES.get(datatype.get()?)?.commit();
    Ok(())
}

pub fn MPI_Type_free(datatype: Out<MPI_Datatype>) -> Result {
    let handle = datatype.get()?;
    if !is_predefined(handle) {
        DATATYPES.get(handle)?.attributes.clear(handle.0)?;
    }
    DATATYPES.remove(handle)?;
    datatype.set(MPI_DATATYPE_NULL)
}

pub use {
    MPI_Type_get_extent as MPI_Type_get_extent_x,
    MPI_Type_get_true_extent as MPI_Type_get_true_extent_x, MPI_Type_size as MPI_Type_size_x,
};

pub fn MPI_Type_size(datatype: MPI_Datatype, size: Out<impl Count>) -> Result {
    size.set(or_undefined(Some(datatype::map(datatype)?.size())))
}

/// `T` is `MPI_Aint` or `MPI_Count`, which are equally wide.
fn set_bounds<T: Pod>(bounds: [MPI_Aint; 2], lb: Out<T>, extent: Out<T>) -> Result {
    let [lower, length]: [T; 2] = bytemuck::cast(bounds);
    extent.check().and_then(|()| lb.set(lower)).and_then(|()| extent.set(length))
}

pub fn MPI_Type_get_extent<T: Pod>(datatype: MPI_Datatype, lb: Out<T>, extent: Out<T>) -> Result {
    let map = datatype::map(datatype)?;
    set_bounds(map.bounds(), lb, extent)
}

pub fn MPI_Type_get_true_extent<T: Pod>(of: MPI_Datatype, lb: Out<T>, extent: Out<T>) -> Result {
    let map = datatype::map(of)?;
    set_bounds(map.true_bounds(), lb, extent)
}

pub fn MPI_Type_get_envelope(
    datatype: MPI_Datatype,
    num_integers: Out<c_int>,
    num_addresses: Out<c_int>,
    num_datatypes: Out<c_int>,
    combiner: Out<c_int>,
) -> Result {
    let contents = DATATYPES.get(datatype)?.contents();
    num_integers.set(or_undefined(Some(contents.integers.len())))?;
    num_addresses.set(contents.addresses.len() as c_int)?;
    num_datatypes.set(contents.datatypes.len() as c_int)?;
    combiner.set(contents.combiner)
}

pub fn MPI_Type_get_contents(
    datatype: MPI_Datatype,
    max_integers: c_int,
    max_addresses: c_int,
    max_datatypes: c_int,
    integers: Out<c_int>,
    addresses: Out<MPI_Aint>,
    datatypes: Out<MPI_Datatype>,
) -> Result {
    let contents = DATATYPES.get(datatype)?.contents();
    ensure!(!is_predefined(datatype), MPI_ERR_TYPE, "a predefined datatype has no contents");
    let fits = contents.integers.len() <= natural(max_integers, MPI_ERR_ARG)?
        && contents.addresses.len() <= natural(max_addresses, MPI_ERR_ARG)?
        && contents.datatypes.len() <= natural(max_datatypes, MPI_ERR_ARG)?;
    ensure!(fits, MPI_ERR_ARG, "the arrays are shorter than MPI_Type_get_envelope says");
    integers.set_all(contents.integers.iter().copied())?;
    addresses.set_all(contents.addresses.iter().copied())?;
    for (index, (handle, part)) in contents.datatypes.iter().enumerate() {
        let stored = datatypes.at(index).set_with(|| handle_for(*handle, part));
        if stored.is_err() {
            for made in (0..index).filter_map(|earlier| datatypes.at(earlier).get().ok()) {
                // Removing a predefined datatype fails, which is right.
                let _ = DATATYPES.remove(made);
            }
            return stored;
        }
    }
    Ok(())
}

/// A handle for one of a datatype's parts. The program must free it unless it is predefined.
fn handle_for(original: MPI_Datatype, part: &Datatype) -> Result<MPI_Datatype> {
    if is_predefined(original) {
        return Ok(original);
    }
    let copy = part.copy_with(part.contents());
    DATATYPES.insert(Rc::new(copy))
}

pub fn MPI_Get_address(location: ConstBuf, address: Out<MPI_Aint>) -> Result {
    address.set(location.address() as MPI_Aint)
}

pub fn MPI_Aint_add(base: MPI_Aint, disp: MPI_Aint) -> MPI_Aint {
    base.wrapping_add(disp)
}

pub fn MPI_Aint_diff(addr1: MPI_Aint, addr2: MPI_Aint) -> MPI_Aint {
    addr1.wrapping_sub(addr2)
}

/// Returns the next `bytes` of a packed buffer, and advances `position` past them.
fn advance(packed: Buf, size: c_int, position: Out<c_int>, bytes: usize) -> Result<Span> {
    let (size, start) = (natural(size, MPI_ERR_ARG)?, natural(position.get()?, MPI_ERR_ARG)?);
    let fits = start + bytes <= size;
    ensure!(fits, MPI_ERR_TRUNCATE, "{bytes} bytes from {start} do not lie in a buffer of {size}");
    let span = packed.span(size)?.part(start, bytes);
    position.set((start + bytes) as c_int).map(|()| span)
}

pub fn MPI_Pack(
    input: Data,
    outbuf: Buf,
    outsize: c_int,
    position: Out<c_int>,
    comm: MPI_Comm,
) -> Result {
    let items = view(comm).and(Items::new(input))?;
    advance(outbuf, outsize, position, items.bytes()).map(|packed| items.pack(packed))
}

pub fn MPI_Unpack(
    inbuf: ConstBuf,
    insize: c_int,
    position: Out<c_int>,
    output: Data,
    comm: MPI_Comm,
) -> Result {
    let items = view(comm).and(Items::new(output))?;
    advance(inbuf, insize, position, items.bytes()).map(|packed| items.unpack(packed))
}

pub fn MPI_Pack_size(
    incount: c_int,
    datatype: MPI_Datatype,
    comm: MPI_Comm,
    size: Out<c_int>,
) -> Result {
    let map = view(comm).and(datatype::map(datatype))?;
    size.set(or_undefined(Some(map.bytes(natural(incount, MPI_ERR_COUNT)?)?)))
}
