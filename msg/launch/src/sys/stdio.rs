//! The C library's standard output.

use std::sync::Once;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
}

/// What `__fbufsize` gives for a stream that the program has made unbuffered.
const UNBUFFERED: usize = if cfg!(target_env = "musl") { 0 } else { 1 };
const BUFFER_BYTES: usize = 8192;

/// Makes C's standard output line-buffered, like Rust's, even for a file or a pipe. Only the first
/// call has an effect, so the program can change the buffering afterwards.
pub fn buffer_by_line() {
    static ONCE: Once = Once::new();
    // SAFETY: `stdout` lives as long as the process, and so does the buffer, which is never freed.
    // The C libraries of Linux let a stream that has been used and flushed change its buffer.
    ONCE.call_once(|| unsafe {
        if __fbufsize(stdout) != UNBUFFERED {
            libc::fflush(stdout);
            // Without a new buffer, glibc's `puts` would not notice the change on a used stream.
            libc::setvbuf(stdout, libc::malloc(BUFFER_BYTES).cast(), libc::_IOLBF, BUFFER_BYTES);
        }
    });
}
