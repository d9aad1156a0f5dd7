//! Signals read from a descriptor, for a launcher with one thread.

use std::io;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::process::Signal;

/// The signals that ask a process to end, and `SIGCHLD`. After a fork, each side reads its own.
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
        let set = block_only(&signals)?;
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
        let has_key = signal == Signal::INT || signal == Signal::QUIT;
        Some(Caught { signal, typed: has_key && info.ssi_code == libc::SI_KERNEL })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Can be called between fork and exec.
pub(super) fn unblock_all() -> io::Result<()> {
    block_only(&[]).map(drop)
}

fn block_only(signals: &[libc::c_int]) -> io::Result<libc::sigset_t> {
    // SAFETY: the set is emptied before it is used, and the calls touch no other memory.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        match libc::pthread_sigmask(libc::SIG_SETMASK, &set, ptr::null_mut()) {
            0 => Ok(set),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}
