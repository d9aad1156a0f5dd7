//! Datatypes: where the bytes of an item lie in memory.

use std::cell::{Cell, RefCell};

use tautline::ElementType;

use crate::attribute::Attributes;
use crate::prelude::*;
use crate::table::Registry;

mod predefined;
mod signature;
mod typemap;

pub use predefined::{Number, Predefined, dense_size};
use typemap::depth_above;
pub use typemap::{Block, Typemap, too_large};

pub static DATATYPES: Registry<MPI_Datatype, Rc<Datatype>> = Registry::empty();

/// The public fields are independent of each other and of the rest, and calls use them in place.
pub struct Datatype {
    map: Rc<Typemap>,
    contents: Rc<Contents>,
    committed: Cell<bool>,
    pub name: RefCell<Vec<u8>>,
    pub attributes: Attributes,
}

/// The arguments that a datatype was made from.
#[derive(Default)]
pub struct Contents {
    pub combiner: c_int,
    pub integers: Vec<c_int>,
    pub addresses: Vec<MPI_Aint>,
    pub datatypes: Vec<(MPI_Datatype, Rc<Datatype>)>,
    /// How many levels of derived datatypes lie above the predefined ones.
    depth: usize,
}

impl Contents {
    pub fn new(
        combiner: c_int,
        integers: &[&[c_int]],
        addresses: &[MPI_Aint],
        datatypes: &[MPI_Datatype],
    ) -> Result<Rc<Self>> {
        let datatypes = datatypes.iter().map(|&handle| Ok((handle, DATATYPES.get(handle)?)));
        let datatypes = heap::collect::<_, Error>(datatypes)?;
        let depth = depth_above(datatypes.iter().map(|(_, part)| part.contents.depth))?;
        let (integers, addresses) = (heap::concat(integers)?, heap::concat(&[addresses])?);
        Ok(Rc::new(Self { combiner, integers, addresses, datatypes, depth }))
    }
}

impl Datatype {
    pub fn new(map: Rc<Typemap>, contents: Rc<Contents>, is_committed: bool) -> Self {
        let (name, attributes) = Default::default();
        Self { map, contents, committed: is_committed.into(), name, attributes }
    }

    /// A datatype with this one's layout that is committed if this one is. It has no name and no
    /// attributes.
    pub fn copy_with(&self, contents: Rc<Contents>) -> Self {
        Self::new(self.map.clone(), contents, self.committed.get())
    }

    pub fn contents(&self) -> Rc<Contents> {
        self.contents.clone()
    }

    pub fn commit(&self) {
        self.committed.set(true);
    }
}

pub fn define_predefined() {
    let contents = Rc::new(Contents { combiner: MPI_COMBINER_NAMED, ..Contents::default() });
    for predefined in predefined::ALL {
        let datatype = Datatype::new(Rc::new(Typemap::of(predefined)), contents.clone(), true);
        datatype.name.replace(predefined.name.into());
        DATATYPES.borrow_mut().define(predefined.handle, Rc::new(datatype));
    }
}

pub fn map(datatype: MPI_Datatype) -> Result<Rc<Typemap>> {
    Ok(DATATYPES.borrow().get(datatype)?.map.clone())
}

/// The number that ranks compare to check a datatype's signature. An invalid handle gives
/// [`ElementType::BYTES`], and is reported by another check.
#[inline]
pub fn element_type(datatype: MPI_Datatype) -> ElementType {
    #[inline(never)]
    fn of_map(datatype: MPI_Datatype) -> ElementType {
        DATATYPES.borrow().find(datatype).map_or(ElementType::BYTES, |it| it.map.element_type())
    }
    match Predefined::get(datatype) {
        Some(plain) if !plain.is_pair => ElementType::numbered(plain.value_number.into()),
        _ => of_map(datatype),
    }
}

/// The layout of a datatype, which must have been committed.
pub fn committed(datatype: MPI_Datatype) -> Result<Rc<Typemap>> {
    let datatype = DATATYPES.get(datatype)?;
    ensure!(datatype.committed.get(), MPI_ERR_TYPE, "the datatype has not been committed");
    Ok(datatype.map.clone())
}
