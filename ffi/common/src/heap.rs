//! Lists whose length a caller sets, or that grow with use. Running out of memory is an error here,
//! where `Vec`'s own methods would abort.

use std::fmt;

/// An allocation has failed.
#[derive(Clone, Copy, Debug)]
pub struct NoMemory {
    bytes: usize,
}

impl fmt::Display for NoMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "there is no memory for {} bytes", self.bytes)
    }
}

/// Makes room for `more` items, so that adding them allocates nothing.
#[inline]
pub fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<(), NoMemory> {
    let bytes = list.len().saturating_add(more).saturating_mul(size_of::<T>());
    list.try_reserve(more).map_err(|_| NoMemory { bytes })
}

/// As [`Vec::push`].
#[inline]
pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<(), NoMemory> {
    reserve(list, 1).map(|()| list.push(item))
}

/// The items of all parts, in order.
pub fn concat<T: Clone>(parts: &[&[T]]) -> Result<Vec<T>, NoMemory> {
    let mut list = Vec::new();
    reserve(&mut list, parts.iter().map(|part| part.len()).sum())?;
    parts.iter().for_each(|part| list.extend_from_slice(part));
    Ok(list)
}

/// The items, or the first error among them.
pub fn collect<T, E: From<NoMemory>>(
    items: impl ExactSizeIterator<Item = Result<T, E>>,
) -> Result<Vec<T>, E> {
    let mut list = Vec::new();
    reserve(&mut list, items.len())?;
    for item in items {
        list.push(item?);
    }
    Ok(list)
}
