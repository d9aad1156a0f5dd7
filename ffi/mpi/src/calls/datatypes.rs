//! Committing, freeing and asking about datatypes, and packing by hand.

use bytemuck::Pod;

use super::statuses::{Count, defined};
use crate::communicator::view;
use crate::datatype::{self, DATATYPES, Datatype};
use crate::memory::Items;
use crate::pointer::Span;
use crate::prelude::*;
use crate::table::is_predefined;

pub fn MPI_Type_commit(datatype: Out<MPI_Datatype>) -> Result {
    DATATYPES.get(datatype.get()?)?.committed.set(true);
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
    size.set(defined(Some(datatype::map(datatype)?.size)))
}

/// `T` is `MPI_Aint` or `MPI_Count`, which are equally wide.
fn set_bounds<T: Pod>(bounds: [MPI_Aint; 2], lb: Out<T>, extent: Out<T>) -> Result {
    let [lower, length]: [T; 2] = bytemuck::cast(bounds);
    extent.check().and_then(|()| lb.set(lower)).and_then(|()| extent.set(length))
}

pub fn MPI_Type_get_extent<T: Pod>(datatype: MPI_Datatype, lb: Out<T>, extent: Out<T>) -> Result {
    let map = datatype::map(datatype)?;
    set_bounds([map.lower, map.extent], lb, extent)
}

pub fn MPI_Type_get_true_extent<T: Pod>(
    datatype: MPI_Datatype,
    true_lb: Out<T>,
    true_extent: Out<T>,
) -> Result {
    let map = datatype::map(datatype)?;
    set_bounds([map.true_lower, map.true_extent], true_lb, true_extent)
}

pub fn MPI_Type_get_envelope(
    datatype: MPI_Datatype,
    num_integers: Out<c_int>,
    num_addresses: Out<c_int>,
    num_datatypes: Out<c_int>,
    combiner: Out<c_int>,
) -> Result {
    let recipe = DATATYPES.get(datatype)?.recipe.clone();
    num_integers.set(defined(Some(recipe.integers.len())))?;
    num_addresses.set(recipe.addresses.len() as c_int)?;
    num_datatypes.set(recipe.datatypes.len() as c_int)?;
    combiner.set(recipe.combiner)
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
    let recipe = DATATYPES.get(datatype)?.recipe.clone();
    ensure!(!is_predefined(datatype), MPI_ERR_TYPE, "a predefined datatype has no contents");
    let fits = recipe.integers.len() <= natural(max_integers, MPI_ERR_ARG)?
        && recipe.addresses.len() <= natural(max_addresses, MPI_ERR_ARG)?
        && recipe.datatypes.len() <= natural(max_datatypes, MPI_ERR_ARG)?;
    ensure!(fits, MPI_ERR_ARG, "the arrays are shorter than MPI_Type_get_envelope says");
    integers.set_all(recipe.integers.iter().copied())?;
    addresses.set_all(recipe.addresses.iter().copied())?;
    for (index, (handle, part)) in recipe.datatypes.iter().enumerate() {
        let stored = datatypes.at(index).set_with(|| handle_for(*handle, part));
        if stored.is_err() {
            for made in (0..index).filter_map(|earlier| datatypes.at(earlier).get().ok()) {
                // It is refused for those that are predefined.
                let _ = DATATYPES.remove(made);
            }
            return stored;
        }
    }
    Ok(())
}

/// A handle for a part of a datatype, which the program is to free unless it is predefined.
fn handle_for(original: MPI_Datatype, part: &Datatype) -> Result<MPI_Datatype> {
    if is_predefined(original) {
        return Ok(original);
    }
    let mut copy = Datatype::new(part.map.clone(), part.recipe.clone());
    copy.committed = part.committed.clone();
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

/// The next `bytes` of a packed buffer, which `position` moves past.
fn advance(packed: Buf, size: c_int, position: Out<c_int>, bytes: usize) -> Result<Span> {
    let (size, start) = (natural(size, MPI_ERR_ARG)?, natural(position.get()?, MPI_ERR_ARG)?);
    let fits = start + bytes <= size;
    ensure!(fits, MPI_ERR_TRUNCATE, "{bytes} bytes from {start} do not lie in a buffer of {size}");
    let span = packed.span(size)?.part(start, bytes);
    position.set((start + bytes) as c_int).map(|()| span)
}

pub fn MPI_Pack(
    inbuf: ConstBuf,
    incount: c_int,
    datatype: MPI_Datatype,
    outbuf: Buf,
    outsize: c_int,
    position: Out<c_int>,
    comm: MPI_Comm,
) -> Result {
    let items = view(comm).and(Items::new(inbuf, incount, datatype))?;
    advance(outbuf, outsize, position, items.bytes).map(|packed| items.pack(packed))
}

pub fn MPI_Unpack(
    inbuf: ConstBuf,
    insize: c_int,
    position: Out<c_int>,
    outbuf: Buf,
    outcount: c_int,
    datatype: MPI_Datatype,
    comm: MPI_Comm,
) -> Result {
    let items = view(comm).and(Items::new(outbuf, outcount, datatype))?;
    advance(inbuf, insize, position, items.bytes).map(|packed| items.unpack(packed))
}

pub fn MPI_Pack_size(
    incount: c_int,
    datatype: MPI_Datatype,
    comm: MPI_Comm,
    size: Out<c_int>,
) -> Result {
    let map = view(comm).and(datatype::map(datatype))?;
    size.set(defined(Some(map.bytes(natural(incount, MPI_ERR_COUNT)?)?)))
}
