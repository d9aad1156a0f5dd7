//! Making datatypes from others.

use crate::datatype::{self, Block, Contents, DATATYPES, Datatype, Typemap, too_large};
use crate::prelude::*;

fn publish(
    map: Typemap,
    (combiner, integers, addresses, datatypes): (c_int, &[&[c_int]], &[MPI_Aint], &[MPI_Datatype]),
    newtype: Out<MPI_Datatype>,
) -> Result {
    let contents = Contents::new(combiner, integers, addresses, datatypes)?;
    newtype.set_with(|| DATATYPES.insert(Rc::new(Datatype::new(Rc::new(map), contents, false))))
}

fn block(offset: MPI_Aint, count: c_int, datatype: MPI_Datatype) -> Result<Block> {
    Ok(Block { offset, count: natural(count, MPI_ERR_ARG)?, of: datatype::map(datatype)? })
}

fn in_bytes(items: c_int, of: &Typemap) -> Result<MPI_Aint> {
    (items as MPI_Aint).checked_mul(of.extent()).ok_or_else(too_large)
}

fn strided(count: c_int, length: c_int, stride: MPI_Aint, of: MPI_Datatype) -> Result<Typemap> {
    Typemap::repeated(vec![block(0, length, of)?], natural(count, MPI_ERR_COUNT)?, stride)
}

fn listed(
    offsets: &[MPI_Aint],
    length: impl Fn(usize) -> c_int,
    of: MPI_Datatype,
) -> Result<Typemap> {
    datatype::map(of)?;
    let blocks = offsets.iter().enumerate().map(|(index, &at)| block(at, length(index), of));
    Typemap::repeated(heap::collect(blocks)?, 1, 0)
}

fn all_in_bytes(offsets: &[c_int], of: MPI_Datatype) -> Result<Vec<MPI_Aint>> {
    let of = datatype::map(of)?;
    heap::collect(offsets.iter().map(|&items| in_bytes(items, &of)))
}

fn array<'call, T: Copy>(values: In<T>, count: c_int) -> Result<&'call [T]> {
    values.slice(natural(count, MPI_ERR_COUNT)?)
}

pub fn MPI_Type_contiguous(
    count: c_int,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    natural(count, MPI_ERR_COUNT)?;
    let map = strided(1, count, 0, oldtype)?;
    publish(map, (MPI_COMBINER_CONTIGUOUS, &[&[count]], &[], &[oldtype]), newtype)
}

pub fn MPI_Type_vector(
    count: c_int,
    blocklength: c_int,
    stride: c_int,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let map = strided(count, blocklength, in_bytes(stride, &*datatype::map(oldtype)?)?, oldtype)?;
    publish(map, (MPI_COMBINER_VECTOR, &[&[count, blocklength, stride]], &[], &[oldtype]), newtype)
}

pub fn MPI_Type_create_hvector(
    count: c_int,
    blocklength: c_int,
    stride: MPI_Aint,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let map = strided(count, blocklength, stride, oldtype)?;
    publish(map, (MPI_COMBINER_HVECTOR, &[&[count, blocklength]], &[stride], &[oldtype]), newtype)
}

pub fn MPI_Type_indexed(
    count: c_int,
    blocklengths: In<c_int>,
    displacements: In<c_int>,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let (lengths, offsets) = (array(blocklengths, count)?, array(displacements, count)?);
    let map = listed(&all_in_bytes(offsets, oldtype)?, |index| lengths[index], oldtype)?;
    publish(map, (MPI_COMBINER_INDEXED, &[&[count], lengths, offsets], &[], &[oldtype]), newtype)
}

pub fn MPI_Type_create_hindexed(
    count: c_int,
    blocklengths: In<c_int>,
    displacements: In<MPI_Aint>,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let (lengths, offsets) = (array(blocklengths, count)?, array(displacements, count)?);
    let map = listed(offsets, |index| lengths[index], oldtype)?;
    publish(map, (MPI_COMBINER_HINDEXED, &[&[count], lengths], offsets, &[oldtype]), newtype)
}

pub fn MPI_Type_create_indexed_block(
    count: c_int,
    blocklength: c_int,
    displacements: In<c_int>,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let (head, offsets) = ([count, blocklength], array(displacements, count)?);
    let map = listed(&all_in_bytes(offsets, oldtype)?, |_| blocklength, oldtype)?;
    publish(map, (MPI_COMBINER_INDEXED_BLOCK, &[&head, offsets], &[], &[oldtype]), newtype)
}

pub fn MPI_Type_create_hindexed_block(
    count: c_int,
    blocklength: c_int,
    displacements: In<MPI_Aint>,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let (head, offsets) = ([count, blocklength], array(displacements, count)?);
    let map = listed(offsets, |_| blocklength, oldtype)?;
    publish(map, (MPI_COMBINER_HINDEXED_BLOCK, &[&head], offsets, &[oldtype]), newtype)
}

pub fn MPI_Type_create_struct(
    count: c_int,
    blocklengths: In<c_int>,
    displacements: In<MPI_Aint>,
    types: In<MPI_Datatype>,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let (lengths, offsets) = (array(blocklengths, count)?, array(displacements, count)?);
    let types = array(types, count)?;
    let blocks = (0..types.len()).map(|index| block(offsets[index], lengths[index], types[index]));
    let map = Typemap::structure(heap::collect(blocks)?)?;
    publish(map, (MPI_COMBINER_STRUCT, &[&[count], lengths], offsets, types), newtype)
}

pub fn MPI_Type_create_resized(
    oldtype: MPI_Datatype,
    lb: MPI_Aint,
    extent: MPI_Aint,
    newtype: Out<MPI_Datatype>,
) -> Result {
    let map = Typemap::resized(block(0, 1, oldtype)?, lb, extent)?;
    publish(map, (MPI_COMBINER_RESIZED, &[], &[lb, extent], &[oldtype]), newtype)
}

pub fn MPI_Type_create_subarray(
    ndims: c_int,
    sizes: In<c_int>,
    subsizes: In<c_int>,
    starts: In<c_int>,
    order: c_int,
    oldtype: MPI_Datatype,
    newtype: Out<MPI_Datatype>,
) -> Result {
    ensure!(ndims > 0, MPI_ERR_ARG, "an array has at least one dimension, not {ndims}");
    let (sizes, subsizes) = (array(sizes, ndims)?, array(subsizes, ndims)?);
    let starts = array(starts, ndims)?;
    let (mut downward, mut upward) = ((0..sizes.len()).rev(), 0..sizes.len());
    let innermost_first: &mut dyn Iterator<Item = usize> = match order {
        MPI_ORDER_C => &mut downward,
        MPI_ORDER_FORTRAN => &mut upward,
        _ => bail!(MPI_ERR_ARG, "{order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"),
    };
    let mut of = datatype::map(oldtype)?;
    for dimension in innermost_first {
        let (size, count, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
        let fits = (0..=size).contains(&count) && (0..=size - count).contains(&start);
        ensure!(
            fits,
            MPI_ERR_ARG,
            "{count} items from {start} do not lie in a dimension of {size}"
        );
        let (offset, extent) = (in_bytes(start, &of)?, in_bytes(size, &of)?);
        of = Rc::new(Typemap::resized(Block { offset, count: count as usize, of }, 0, extent)?);
    }
    let map = Rc::into_inner(of).expect("the outermost dimension is new");
    let integers: &[&[c_int]] = &[&[ndims], sizes, subsizes, starts, &[order]];
    publish(map, (MPI_COMBINER_SUBARRAY, integers, &[], &[oldtype]), newtype)
}

pub fn MPI_Type_dup(oldtype: MPI_Datatype, newtype: Out<MPI_Datatype>) -> Result {
    newtype.check().and(DATATYPES.reserve())?;
    let old = DATATYPES.get(oldtype)?;
    let contents = Contents::new(MPI_COMBINER_DUP, &[], &[], &[oldtype])?;
    let mut new = old.copy_with(contents);
    new.attributes = old.attributes.copy(oldtype.0)?;
    newtype.set(DATATYPES.insert(Rc::new(new))?)
}
