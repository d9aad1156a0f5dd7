//! Error handlers, and finding the one that an error goes to.

use std::sync::Mutex;

use tautline_ffi_common::lock;

use crate::attribute::Kind;
use crate::communicator::{self, Communicator};
use crate::error::Recipient;
use crate::error_code;
use crate::prelude::*;
use crate::process::{self, Scope};
use crate::table::unknown;
use crate::window::{self, Window};

type Function = Callback<MPI_Comm_errhandler_function>;

/// The object that a call names.
#[derive(Clone, Copy)]
pub enum Subject {
    Comm(MPI_Comm),
    Win(MPI_Win),
    /// No object. All calls that any thread may make at any time have this subject.
    Nothing,
}

/// The communicator or window of a request. The request keeps it alive.
#[derive(Clone)]
pub enum Owner {
    /// `MPI_COMM_WORLD` has its own variant, so that the usual case needs no reference count.
    World,
    Comm(Rc<Communicator>),
    Win(Rc<Window>),
}

/// The handlers that the program has created. A handler has no state, so each function gets one
/// handle, which is never freed. The lock is for `MPI_Errhandler_free`, which any thread may call.
static HANDLERS: Mutex<Vec<(Kind, Function)>> = Mutex::new(Vec::new());

/// Where an error without an object goes. Any thread may read this.
static FALLBACK: Mutex<Recipient> = Mutex::new(INITIAL);

/// The fallback before `MPI_Init` and after `MPI_Finalize`.
const INITIAL: Recipient = Recipient { object: MPI_COMM_SELF.0, handler: MPI_ERRORS_ARE_FATAL };

/// Above every predefined handle.
const FIRST_HANDLE: usize = 1 << 32;

impl Owner {
    #[inline]
    pub fn of(comm: MPI_Comm) -> Result<Self> {
        if comm == MPI_COMM_WORLD {
            Ok(Self::World)
        } else {
            communicator::get(comm).map(Self::Comm)
        }
    }

    /// Directs an error to this object's handler.
    #[cold]
    pub fn attach(&self, error: Error) -> Error {
        error.with_recipient(self.recipient())
    }

    fn recipient(&self) -> Option<Recipient> {
        let (object, handler) = match self {
            Self::World => return Self::Comm(communicator::get(MPI_COMM_WORLD).ok()?).recipient(),
            Self::Comm(comm) => (comm.handle().0, comm.handler.get()),
            Self::Win(win) => (win.handle().0, win.handler.get()),
        };
        Some(Recipient { object, handler })
    }
}

pub fn create(kind: Kind, function: Function) -> Result<MPI_Errhandler> {
    let (address, mut handlers) = (function.check()?.address(), lock(&HANDLERS));
    let known = handlers.iter().position(|known| (known.0, known.1.address()) == (kind, address));
    let index = known.unwrap_or_else(|| {
        handlers.push((kind, function));
        handlers.len() - 1
    });
    Ok(MPI_Errhandler(FIRST_HANDLE + index))
}

fn created(handler: MPI_Errhandler) -> Option<(Kind, Function)> {
    lock(&HANDLERS).get(handler.0.checked_sub(FIRST_HANDLE)?).copied()
}

/// The kind of object that a handler is for, or `None` for a predefined one, which suits all.
pub fn kind_of(handler: MPI_Errhandler) -> Result<Option<Kind>> {
    match handler {
        MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT | MPI_ERRORS_RETURN => Ok(None),
        _ => created(handler).map(|(kind, _)| Some(kind)).ok_or_else(|| unknown(handler)),
    }
}

pub fn check(handler: MPI_Errhandler, kind: Kind) -> Result<MPI_Errhandler> {
    let suits = kind_of(handler)?.is_none_or(|own| own == kind);
    ensure!(suits, MPI_ERR_ERRHANDLER, "the error handler is for another kind of object");
    Ok(handler)
}

/// Updates [`FALLBACK`]. Call this whenever the handler of a predefined communicator changes.
pub fn choose_fallback() {
    let of = |comm| Owner::of(comm).ok()?.recipient();
    // An error without an object belongs to MPI_COMM_SELF since MPI-4, and to the world before.
    let own = of(MPI_COMM_SELF).filter(|&own| own != INITIAL);
    *lock(&FALLBACK) = own.or_else(|| of(MPI_COMM_WORLD)).unwrap_or(INITIAL);
}

/// Runs an error's handler, and returns the code for the call to return. It fails if the handler
/// throws. With [`Subject::Nothing`] it touches no `Serial`, so any thread may call it.
pub fn raise(call: &str, subject: Subject, error: Error) -> Result<c_int> {
    let (class, detail) = (error.class(), format!("{call}: {}", error.detail()));
    error_code::record(class, &detail);
    let recipient = error.recipient().or_else(|| match subject {
        Subject::Comm(comm) => Owner::of(comm).ok()?.recipient(),
        Subject::Win(win) => Owner::Win(window::get(win).ok()?).recipient(),
        Subject::Nothing => None,
    });
    let code = error.code();
    drop(error);
    let Recipient { object, handler } =
        recipient.filter(|&found| found != INITIAL).unwrap_or_else(|| *lock(&FALLBACK));
    match created(handler) {
        Some((_, function)) => function.call(object, class)?,
        None if handler == MPI_ERRORS_RETURN => {}
        None => {
            let words = error_code::describe(class);
            let words = words.map_or_else(|| format!("error {class}"), str::to_owned);
            let scope = match (handler, MPI_Comm(object)) {
                (MPI_ERRORS_ABORT, MPI_COMM_SELF) => Scope::Process,
                _ => Scope::Job,
            };
            process::abort(&format!("{detail} ({words})"), class, scope)
        }
    }
    Ok(code)
}
