//! What the runtime asks the C library about threads and CPUs.
#![allow(unsafe_code)]

pub fn online_cpus() -> usize {
    // SAFETY: it has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1)
}

/// How often another thread has taken this one's CPU.
pub fn preemptions() -> u32 {
    // SAFETY: a zeroed record is valid, and outlives the call that fills it.
    unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nivcsw as u32
    }
}
