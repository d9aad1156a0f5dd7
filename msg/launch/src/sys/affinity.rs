//! The CPUs on which a thread may run, on a host with any number of them.

use std::io;

use libc::c_ulong;

use super::check;

const WORD_BITS: usize = c_ulong::BITS as usize;
/// Far more CPUs than Linux supports.
const MAX_CPUS: usize = 1 << 20;

/// How many CPUs the host has, including those that this process may not use.
pub fn online_cpus() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// A set of CPUs of any size. The C library's `cpu_set_t` holds only 1,024, which is too few for
/// the largest hosts.
pub struct CpuSet(Vec<c_ulong>);

impl CpuSet {
    /// The CPUs that the calling thread may use.
    pub fn allowed() -> io::Result<Self> {
        let mut words = vec![0; 1024 / WORD_BITS];
        loop {
            let (size, start) = (size_of_val(&*words), words.as_mut_ptr().cast());
            // SAFETY: the size passed is the vector's, so the call writes only inside the vector.
            match check(unsafe { libc::sched_getaffinity(0, size, start) }) {
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) && 8 * size < MAX_CPUS => {
                    words.resize(2 * words.len(), 0);
                }
                result => return result.map(|_| Self(words)),
            }
        }
    }

    /// Binds the calling thread to these CPUs. This is safe to call between fork and exec.
    pub fn bind(&self) -> io::Result<()> {
        // SAFETY: the size passed is the vector's, so the call reads only inside the vector.
        check(unsafe {
            libc::sched_setaffinity(0, size_of_val(&*self.0), self.0.as_ptr().cast())
        })?;
        Ok(())
    }

    /// The CPUs' numbers, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len() * WORD_BITS)
            .filter(|cpu| self.0[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 != 0)
    }
}

impl FromIterator<usize> for CpuSet {
    fn from_iter<Cpus: IntoIterator<Item = usize>>(cpus: Cpus) -> Self {
        let mut words = Vec::new();
        for cpu in cpus {
            words.resize(words.len().max(cpu / WORD_BITS + 1), 0);
            words[cpu / WORD_BITS] |= 1 << (cpu % WORD_BITS);
        }
        Self(words)
    }
}

#[cfg(test)]
mod tests {
    use super::CpuSet;

    #[test]
    fn a_set_holds_cpus_past_the_first_1024() {
        let cpus = [0, 63, 64, 1023, 1024, 8191];
        assert!(CpuSet::from_iter(cpus).iter().eq(cpus));
    }
}
