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
use typemap::deeper_than;
pub use typemap::{Block, Typemap, too_large};

pub static DATATYPES: Registry<MPI_Datatype, Rc<Datatype>> = Registry::empty();

pub struct Datatype {
    pub map: Rc<Typemap>,
    pub recipe: Rc<Recipe>,
    pub committed: Cell<bool>,
    pub name: RefCell<Vec<u8>>,
    pub attributes: Attributes,
}

/// The arguments that a datatype was made from.
#[derive(Default)]
pub struct Recipe {
    pub combiner: c_int,
    pub integers: Vec<c_int>,
    pub addresses: Vec<MPI_Aint>,
    pub datatypes: Vec<(MPI_Datatype, Rc<Datatype>)>,
    /// How many recipes it takes to get down to predefined datatypes.
    depth: usize,
}

impl Recipe {
    pub fn new(
        combiner: c_int,
        integers: &[&[c_int]],
        addresses: &[MPI_Aint],
        datatypes: &[MPI_Datatype],
    ) -> Result<Rc<Self>> {
        let datatypes = datatypes.iter().map(|&handle| Ok((handle, DATATYPES.get(handle)?)));
        let datatypes = heap::collect::<_, Error>(datatypes)?;
        let depth = deeper_than(datatypes.iter().map(|(_, part)| part.recipe.depth))?;
        let (integers, addresses) = (heap::concat(integers)?, heap::concat(&[addresses])?);
        Ok(Rc::new(Self { combiner, integers, addresses, datatypes, depth }))
    }
}

impl Datatype {
    pub fn new(map: Rc<Typemap>, recipe: Rc<Recipe>) -> Self {
        let (committed, name, attributes) = Default::default();
        Self { map, recipe, committed, name, attributes }
    }
}

pub fn define_predefined() {
    let recipe = Rc::new(Recipe { combiner: MPI_COMBINER_NAMED, ..Recipe::default() });
    for predefined in predefined::ALL {
        let datatype = Datatype::new(Rc::new(Typemap::of(predefined)), recipe.clone());
        datatype.committed.set(true);
        datatype.name.replace(predefined.name.into());
        DATATYPES.borrow_mut().define(predefined.handle, Rc::new(datatype));
    }
}

pub fn map(datatype: MPI_Datatype) -> Result<Rc<Typemap>> {
    Ok(DATATYPES.borrow().get(datatype)?.map.clone())
}

/// What ranks compare of a datatype's signature. A bad handle is left for other checks to find.
#[inline]
pub fn element_type(datatype: MPI_Datatype) -> ElementType {
    #[inline(never)]
    fn of_map(datatype: MPI_Datatype) -> ElementType {
        DATATYPES.borrow().find(datatype).map_or(ElementType::BYTES, |it| it.map.element_type())
    }
    match Predefined::get(datatype) {
        Some(plain) if !plain.located => ElementType::numbered(plain.value_number.into()),
        _ => of_map(datatype),
    }
}

/// The map of a datatype that is about to carry data.
pub fn committed(datatype: MPI_Datatype) -> Result<Rc<Typemap>> {
    let datatype = DATATYPES.get(datatype)?;
    ensure!(datatype.committed.get(), MPI_ERR_TYPE, "the datatype has not been committed");
    Ok(datatype.map.clone())
}
