//! Windows, and the bytes that an access reaches in one.

use std::cell::{Cell, RefCell};

use tautline::{Comm, RawWindow};

use crate::attribute::Attributes;
use crate::communicator::in_turn;
use crate::datatype::{self, Typemap, dense_size};
use crate::group::peer;
use crate::prelude::*;
use crate::reduction::compound::COMPOUNDS;
use crate::table::Registry;

pub static WINDOWS: Registry<MPI_Win, Rc<Window>> = Registry::empty();
/// The memory model of every window, which the program reads in place.
static MODEL: c_int = MPI_WIN_UNIFIED;

/// The public fields are independent of each other and of the rest, and calls use them in place.
pub struct Window {
    raw: RawWindow<'static>,
    handle: Cell<MPI_Win>,
    pub handler: Cell<MPI_Errhandler>,
    pub name: RefCell<Vec<u8>>,
    pub attributes: Attributes,
    /// Each rank's length and displacement unit, in bytes.
    shapes: Vec<[usize; 2]>,
    // The predefined attributes, which the program reads in place.
    base: Buf,
    size: MPI_Aint,
    unit: c_int,
    flavor: c_int,
}

/// A [`Place`] that has been checked.
pub struct Target {
    pub rank: usize,
    offset: isize,
    /// The packed size.
    pub bytes: usize,
    /// The count and layout, or `None` for a predefined datatype without gaps.
    items: Option<(usize, Rc<Typemap>)>,
}

#[inline]
pub fn get(win: MPI_Win) -> Result<Rc<Window>> {
    WINDOWS.get(win)
}

/// Converts the error of a call on a window. The arguments have been checked here, so an invalid
/// call can only be one in the wrong epoch.
#[cold]
pub fn sync_error(error: impl Into<Error>) -> Error {
    error.into().or_class(MPI_ERR_RMA_SYNC)
}

/// Makes a window over `base`, or over new memory. Returns its handle and its base. `checked` is
/// the result of checking the call's other arguments, so that a refused call still uses up its
/// turn.
pub fn create(
    comm: &Comm<'static>,
    checked: Result,
    base: Option<Buf>,
    size: MPI_Aint,
    unit: c_int,
) -> Result<(MPI_Win, Buf)> {
    let (raw, shapes) = in_turn(*comm, Comm::skip_collective, || {
        checked?;
        let bytes = natural(size as i64, MPI_ERR_SIZE)?;
        ensure!(unit > 0, MPI_ERR_DISP, "a displacement unit of {unit} is not positive");
        let memory = base.map(|base| base.span(bytes)).transpose();
        let memory = memory.map_err(|error| error.with_class(MPI_ERR_BASE))?;
        WINDOWS.reserve()?;
        let mut shapes = vec![[0; 2]; comm.size()];
        comm.endpoint().define_compounds(&COMPOUNDS);
        comm.allgather(&[[bytes, unit as usize]], &mut shapes)?;
        let raw = match memory {
            Some(memory) => comm.create_window(memory.foreign())?.into_raw(),
            None => comm.allocate_window::<u8>(bytes)?.into_raw(),
        };
        Ok((raw, shapes))
    })?;
    let (base, flavor) = match base {
        Some(base) => (base, MPI_WIN_FLAVOR_CREATE),
        None => (raw.address_of(comm.rank())?.into(), MPI_WIN_FLAVOR_ALLOCATE),
    };
    let (handle, handler) = (MPI_WIN_NULL.into(), MPI_ERRORS_ARE_FATAL.into());
    let (name, attributes) = Default::default();
    let window =
        Window { raw, handle, handler, name, attributes, shapes, base, size, unit, flavor };
    let window = Rc::new(window);
    window.handle.set(WINDOWS.insert(window.clone())?);
    Ok((window.handle.get(), base))
}

impl Window {
    /// The value of a predefined attribute.
    pub fn predefined(&self, key: c_int) -> Option<usize> {
        Some(match key {
            MPI_WIN_BASE => self.base.address(),
            MPI_WIN_SIZE => Buf::to(&self.size).address(),
            MPI_WIN_DISP_UNIT => Buf::to(&self.unit).address(),
            MPI_WIN_CREATE_FLAVOR => Buf::to(&self.flavor).address(),
            MPI_WIN_MODEL => Buf::to(&MODEL).address(),
            _ => return None,
        })
    }

    /// Checks a rank of the window. Returns `None` for `MPI_PROC_NULL`.
    #[inline]
    pub fn peer(&self, rank: c_int) -> Result<Option<usize>> {
        peer(self.shapes.len(), rank)
    }

    /// Checks the whole target range first, so that a refused access writes nothing.
    #[inline]
    pub fn target(&self, Place { rank, disp, count, datatype }: Place) -> Result<Option<Target>> {
        let Some(rank) = self.peer(rank)? else { return Ok(None) };
        let count = natural(count, MPI_ERR_COUNT)?;
        let (bytes, (start, len), items) = match dense_size(datatype) {
            Some(size) => (count * size, (0, count * size), None),
            None => {
                let map = datatype::committed(datatype)?;
                (map.bytes(count)?, map.data_bounds(count)?, Some((count, map)))
            }
        };
        let [size, unit] = self.shapes[rank];
        let offset = natural(disp as i64, MPI_ERR_DISP)? as i128 * unit as i128;
        let start = offset + start as i128;
        ensure!(
            bytes == 0 || start >= 0 && start + len as i128 <= size as i128,
            MPI_ERR_RMA_RANGE,
            "{len} bytes at byte {start} do not lie in the {size} bytes of rank {rank}"
        );
        Ok(Some(Target { rank, offset: offset as isize, bytes, items }))
    }

    #[inline(always)]
    pub fn raw(&self) -> &RawWindow<'static> {
        &self.raw
    }

    pub fn handle(&self) -> MPI_Win {
        self.handle.get()
    }
}

impl Target {
    /// Whether the data is not contiguous.
    #[inline]
    pub fn has_gaps(&self) -> bool {
        self.items.as_ref().is_some_and(|(count, map)| !map.is_dense(*count))
    }

    /// Visits each contiguous run of the first `bytes`, with its offset in the window, its offset
    /// in the packed data, and its length.
    #[inline]
    pub fn runs(
        &self,
        bytes: usize,
        mut visit: impl FnMut(usize, usize, usize) -> Result,
    ) -> Result {
        let room = self.bytes;
        ensure!(bytes <= room, MPI_ERR_TRUNCATE, "{bytes} bytes do not fit a target of {room}");
        match &self.items {
            // An empty access is still checked for its epoch.
            _ if bytes == 0 => visit(0, 0, 0),
            None => visit(self.offset as usize, 0, bytes),
            Some((count, map)) => map.packed_runs(self.offset, *count, bytes, |offset, at, len| {
                visit(offset as usize, at, len)
            }),
        }
    }
}
