//! Signals read from a descriptor, for a launcher with one thread.

use std::io;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::process::Signal;

/// The signals that ask a process to end, those that a launcher passes on, and `SIGCHLD`. After a
/// fork, each side reads its own.
pub struct Signals(OwnedFd);

/// A signal that has arrived.
pub struct Caught {
    /// Which one.
    pub signal: Signal,
    /// Whether it was typed at the terminal, which sends it to the whole process group.
    pub typed: bool,
}

impl Signals {
    /// Blocks the signals in the calling thread, for good.
    pub fn catch() -> io::Result<Self> {
        let mut signals = vec![libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGCHLD];
        signals.extend([libc::SIGUSR1, libc::SIGUSR2, libc::SIGTSTP, libc::SIGCONT]);
        // SAFETY: zeros are a valid `sigaction`, which is only written, and neither call installs
        // a handler.
        unsafe {
            let mut hangup: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGHUP, ptr::null(), &mut hangup);
            // Under `nohup` it stays ignored.
            signals.extend((hangup.sa_sigaction != libc::SIG_IGN).then_some(libc::SIGHUP));
            // If this was inherited as ignored, the kernel would discard the children's statuses.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
        let set = mask(libc::SIG_SETMASK, &signals)?;
        // SAFETY: the set is initialised, and the descriptor is new, so nothing else owns it.
        unsafe {
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                number => Ok(Self(OwnedFd::from_raw_fd(number))),
            }
        }
    }

    /// The next signal that has arrived. Never blocks.
    pub fn take(&self) -> Option<Caught> {
        // SAFETY: any bytes are a valid `signalfd_siginfo`, and the read stays within it.
        let info = unsafe {
            let mut info: libc::signalfd_siginfo = mem::zeroed();
            let read = libc::read(self.0.as_raw_fd(), (&raw mut info).cast(), size_of_val(&info));
            (read > 0).then_some(info)?
        };
        let signal = Signal::from_named_raw(info.ssi_signo as i32)?;
        let has_key = [Signal::INT, Signal::QUIT, Signal::TSTP].contains(&signal);
        Some(Caught { signal, typed: has_key && info.ssi_code == libc::SI_KERNEL })
    }

    /// Lets a `SIGTSTP` that was taken have its usual effect, unless `SIGCONT` has followed it. It
    /// returns once this process runs again.
    pub fn suspend(&self) -> io::Result<()> {
        // SAFETY: the set is filled in before it is read, and `raise` runs no handler.
        unsafe {
            let mut pending = mem::zeroed();
            if libc::sigpending(&mut pending) == 0
                && libc::sigismember(&pending, libc::SIGCONT) == 0
            {
                libc::raise(libc::SIGTSTP);
            }
        }
        mask(libc::SIG_UNBLOCK, &[libc::SIGTSTP])?;
        mask(libc::SIG_BLOCK, &[libc::SIGTSTP]).map(drop)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Can be called between fork and exec.
pub(super) fn unblock_all() -> io::Result<()> {
    mask(libc::SIG_SETMASK, &[]).map(drop)
}

fn mask(how: libc::c_int, signals: &[libc::c_int]) -> io::Result<libc::sigset_t> {
    // SAFETY: the set is emptied before it is used, and the calls touch no other memory.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        match libc::pthread_sigmask(how, &set, ptr::null_mut()) {
            0 => Ok(set),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}
