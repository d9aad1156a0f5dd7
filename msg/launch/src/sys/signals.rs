//! Signals read from a descriptor, for a launcher with one thread.

use std::io;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::process::Signal;

/// Receives the signals that end a process, the signals that a launcher forwards, and `SIGCHLD`.
/// After a fork, each process reads only its own signals.
pub struct SignalFd(OwnedFd);

/// A signal that has arrived.
pub struct Caught {
    pub signal: Signal,
    /// Whether the terminal sent the signal, in which case the whole process group got it.
    pub from_terminal: bool,
}

impl SignalFd {
    /// Blocks the signals permanently in the calling thread, so that they arrive only here.
    pub fn open() -> io::Result<Self> {
        let mut signals = vec![libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGCHLD];
        signals.extend([libc::SIGUSR1, libc::SIGUSR2, libc::SIGTSTP, libc::SIGCONT]);
        // SAFETY: zeros are a valid `sigaction`, which is only written, and neither call installs
        // a handler.
        unsafe {
            let mut hangup: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGHUP, ptr::null(), &mut hangup);
            // Under `nohup`, `SIGHUP` stays ignored.
            signals.extend((hangup.sa_sigaction != libc::SIG_IGN).then_some(libc::SIGHUP));
            // If `SIGCHLD` stayed ignored, the kernel would discard the children's exit statuses.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
        let set = mask(libc::SIG_SETMASK, &signals);
        // SAFETY: the set is initialised, and the descriptor is new, so nothing else owns it.
        unsafe {
            let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
            Ok(Self(OwnedFd::from_raw_fd(super::check(libc::signalfd(-1, &set, flags))?)))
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
        Some(Caught { signal, from_terminal: has_key && info.ssi_code == libc::SI_KERNEL })
    }

    /// Stops this process as `SIGTSTP` normally would, unless a `SIGCONT` is already pending.
    /// Returns once the process runs again.
    pub fn suspend(&self) {
        // SAFETY: the set is filled in before it is read, and `raise` runs no handler.
        unsafe {
            let mut pending = mem::zeroed();
            if libc::sigpending(&mut pending) == 0
                && libc::sigismember(&pending, libc::SIGCONT) == 0
            {
                libc::raise(libc::SIGTSTP);
            }
        }
        mask(libc::SIG_UNBLOCK, &[libc::SIGTSTP]);
        mask(libc::SIG_BLOCK, &[libc::SIGTSTP]);
    }
}

impl AsFd for SignalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Unblocks every signal. This is safe to call between fork and exec.
pub(super) fn unblock_all() {
    mask(libc::SIG_SETMASK, &[]);
}

/// Changes the calling thread's mask, and returns the set of `signals`. Only an invalid `how` could
/// make that fail.
fn mask(how: libc::c_int, signals: &[libc::c_int]) -> libc::sigset_t {
    // SAFETY: the set is emptied before it is used, and the calls touch no other memory.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, ptr::null_mut());
        set
    }
}
