//! Values that a program attaches to communicators, datatypes and windows.

use std::cell::RefCell;

use crate::prelude::*;
use crate::serial::Serial;

/// The kind of object that a key or an error handler is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Comm,
    Type,
    Win,
}

pub struct Key {
    number: c_int,
    kind: Kind,
    copy: Callback<MPI_Copy_function>,
    delete: Callback<MPI_Delete_function>,
    extra: usize,
}

/// Above every predefined key.
const FIRST_KEY: c_int = 1024;

/// A key, and whether the program has freed it. A freed key stays valid while an attribute uses it.
type Entry = (Rc<Key>, bool);

static KEYS: Serial<RefCell<Vec<Entry>>> = Serial::new(RefCell::new(Vec::new()));

pub fn create_key(
    kind: Kind,
    copy: Callback<MPI_Copy_function>,
    delete: Callback<MPI_Delete_function>,
    extra: usize,
) -> Result<c_int> {
    let mut keys = KEYS.borrow_mut();
    let unused = keys.iter().position(|(key, freed)| *freed && Rc::strong_count(key) == 1);
    let index = unused.unwrap_or(keys.len());
    let number = FIRST_KEY + index as c_int;
    let entry = (Rc::new(Key { number, kind, copy, delete, extra }), false);
    match unused {
        Some(index) => keys[index] = entry,
        None => heap::push(&mut keys, entry)?,
    }
    Ok(number)
}

pub fn key(kind: Kind, number: c_int) -> Result<Rc<Key>> {
    let keys = KEYS.borrow();
    match number.checked_sub(FIRST_KEY).and_then(|index| keys.get(index as usize)) {
        Some((key, freed)) if key.kind == kind && (!freed || Rc::strong_count(key) > 1) => {
            Ok(key.clone())
        }
        _ => bail!(MPI_ERR_KEYVAL, "{number} is no key that was created for this kind of object"),
    }
}

pub fn free_key(key: &Key) {
    KEYS.borrow_mut()[(key.number - FIRST_KEY) as usize].1 = true;
}

fn check_code(code: c_int) -> Result {
    ensure!(code == MPI_SUCCESS, code, "an attribute's callback returned {code}");
    Ok(())
}

/// The attributes of one object, oldest first. A callback may change the list, so the list is never
/// borrowed while one runs.
#[derive(Default)]
pub struct Attributes(RefCell<Vec<(Rc<Key>, usize)>>);

impl Attributes {
    pub fn get(&self, key: &Key) -> Option<usize> {
        self.0.borrow().iter().find(|(own, _)| own.number == key.number).map(|&(_, value)| value)
    }

    pub fn set(&self, object: usize, key: Rc<Key>, value: usize) -> Result {
        self.delete(object, &key)?;
        self.0.borrow_mut().push((key, value));
        Ok(())
    }

    pub fn delete(&self, object: usize, key: &Key) -> Result {
        if let Some(value) = self.get(key) {
            check_code(key.delete.call(object, key.number, value, key.extra)?)?;
            self.0.borrow_mut().retain(|(own, _)| own.number != key.number);
        }
        Ok(())
    }

    /// Deletes all attributes, newest first.
    pub fn clear(&self, object: usize) -> Result {
        let newest = || self.0.borrow().last().map(|(key, _)| key.clone());
        std::iter::from_fn(newest).try_for_each(|key| self.delete(object, &key))
    }

    /// Runs the copy callbacks, and returns the attributes for a duplicate of `object`.
    pub fn copy(&self, object: usize) -> Result<Self> {
        let (originals, mut copies) = (self.0.borrow().clone(), Vec::new());
        for (key, value) in originals {
            let (code, copy) = key.copy.call(object, key.number, key.extra, value)?;
            check_code(code)?;
            copies.extend(copy.map(|copy| (key, copy)));
        }
        Ok(Self(RefCell::new(copies)))
    }
}
