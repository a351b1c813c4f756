//! Catches the signals of a crash, has it reported, and lets the process die as it would have.
//!
//! A handler that the program or a tool has set is left alone. Those of the Rust and Fortran runtimes
//! are in every such program, so they are run beside ours.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use libc::{siginfo_t, ucontext_t};
use rmpi_job::Job;
use rmpi_job::crash::{Crash, Origin, SIGNALS};

use super::crash;

/// Holds the largest frame of a signal, and libgfortran's handler too.
const STACK_BYTES: usize = 256 << 10;
/// A fault this near to the stack pointer is in the guard page.
const NEAR_THE_STACK: u64 = 4096;

/// The C library adds this flag to every action.
const SA_RESTORER: c_int = 0x0400_0000;

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

struct Watch {
    job: &'static Job,
    process: u32,
    /// In the order of [`SIGNALS`]; `None` where the signal is not ours.
    before: [Option<Before>; SIGNALS.len()],
}

#[derive(Clone, Copy)]
struct Before {
    action: libc::sigaction,
    /// The handler is in the same file as we are. It is Rust's, or else the program's and may recover.
    goes_first: bool,
}

static WATCH: OnceLock<Watch> = OnceLock::new();
/// The first crash, and the address of its registers. Its thread owns the report's stack.
static FIRST: OnceLock<(Crash, usize)> = OnceLock::new();
static HAS_CRASHED: AtomicBool = AtomicBool::new(false);
static IS_REPORTED: AtomicBool = AtomicBool::new(false);

#[repr(align(16))]
struct Stack(#[expect(dead_code)] MaybeUninit<[u8; STACK_BYTES]>);

/// For the signals of the thread that started MPI, whose own stack may be what has run out.
static mut SIGNAL_STACK: Stack = Stack(MaybeUninit::uninit());
/// Rust's threads take signals on 8 KiB, which is too little for the report.
static mut REPORT_STACK: Stack = Stack(MaybeUninit::uninit());
static mut CONTEXTS: MaybeUninit<[ucontext_t; 2]> = MaybeUninit::zeroed();

/// Only the first call counts.
pub fn catch_crashes(job: &'static Job) {
    // ThreadSanitizer hides its handlers from `sigaction`.
    // SAFETY: the name is a C string.
    if !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__tsan_init".as_ptr()) }.is_null() {
        return;
    }
    let before = SIGNALS.map(|(signal, _)| Before::of(signal));
    let process = std::process::id();
    if WATCH
        .set(Watch {
            job,
            process,
            before,
        })
        .is_err()
    {
        return;
    }
    // SAFETY: zeros are valid for these records, which outlive the calls. The stack is given to one
    // thread, once, and the handler has the signature that its flags announce.
    unsafe {
        let mut stack: libc::stack_t = zeroed();
        libc::sigaltstack(null(), &raw mut stack);
        if stack.ss_flags & libc::SS_DISABLE != 0 {
            libc::sigaltstack(&describe(&raw mut SIGNAL_STACK), null_mut());
        }
        let mut ours: libc::sigaction = zeroed();
        ours.sa_sigaction = on_signal as Handler as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for ((signal, _), before) in SIGNALS.into_iter().zip(before) {
            if before.is_some() {
                libc::sigaction(signal, &raw const ours, null_mut());
            }
        }
    }
}

fn describe(stack: *mut Stack) -> libc::stack_t {
    libc::stack_t {
        ss_sp: stack.cast(),
        ss_flags: 0,
        ss_size: STACK_BYTES,
    }
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: with no new action the call only fills the record, for which zeros are valid too.
    unsafe {
        let mut action = zeroed();
        libc::sigaction(signal, null(), &raw mut action);
        action
    }
}

/// The start and the name of the loaded file that holds `address`.
fn file_of(address: usize) -> Option<(usize, Vec<u8>)> {
    // SAFETY: on success the record names the file with a C string.
    unsafe {
        let mut file: libc::Dl_info = zeroed();
        (libc::dladdr(address as *const c_void, &raw mut file) != 0 && !file.dli_fname.is_null())
            .then(|| {
                (
                    file.dli_fbase.addr(),
                    CStr::from_ptr(file.dli_fname).to_bytes().into(),
                )
            })
    }
}

impl Before {
    fn of(signal: c_int) -> Option<Before> {
        let action = action_of(signal);
        if action.sa_sigaction == libc::SIG_DFL {
            return Some(Before {
                action,
                goes_first: false,
            });
        }
        let (start, name) = file_of(action.sa_sigaction)?;
        // Any other flag or mask would be lost, and is not the standard library's.
        let goes_first = action.sa_flags & !SA_RESTORER == libc::SA_SIGINFO | libc::SA_ONSTACK
            // SAFETY: the set is one that `sigaction` filled.
            && (1..32).all(|it| unsafe { libc::sigismember(&raw const action.sa_mask, it) } == 0)
            && matches!(signal, libc::SIGSEGV | libc::SIGBUS)
            && start == file_of(on_signal as Handler as usize)?.0;
        let is_fortran = name
            .rsplit(|&it| it == b'/')
            .next()?
            .starts_with(b"libgfortran");
        (goes_first || is_fortran).then_some(Before { action, goes_first })
    }
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let place = SIGNALS.iter().position(|it| it.0 == signal);
    let Some((watch, before)) = WATCH.get().and_then(|it| Some((it, it.before[place?]?))) else {
        return;
    };
    // A later handler may pass on only the number, and `signal` may have put ours back without its flags.
    let now = action_of(signal);
    let is_informed =
        now.sa_sigaction == on_signal as Handler as usize && now.sa_flags & libc::SA_SIGINFO != 0;
    let origin = match is_informed {
        // SAFETY: the kernel has passed both records.
        true => unsafe { origin(signal, &*info, &*context.cast()) },
        false => Origin::Raised,
    };
    let mut next = before.action;
    // Rust's handler does not come back from an overflow.
    if before.goes_first && !matches!(origin, Origin::StackOverflow { .. }) {
        // SAFETY: the flags announced this signature, and it gets what it would have got without us.
        unsafe { std::mem::transmute::<usize, Handler>(next.sa_sigaction)(signal, info, context) };
        next = action_of(signal);
        if next.sa_sigaction != libc::SIG_DFL {
            return;
        }
    }
    // SAFETY: zeros are valid for both sets. The actions are ones that the process has had.
    unsafe {
        let (mut all, mut mask) = zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut mask);
        // A forked child inherits the handler, but is no rank.
        if watch.process == std::process::id() {
            report_once(Crash { signal, origin }, is_informed.then_some(context));
        }
        libc::sigaction(signal, &raw const next, null_mut());
        // Rust's handler aborts, on a stack that has no room for ours again.
        if before.goes_first
            && action_of(libc::SIGABRT).sa_sigaction == on_signal as Handler as usize
        {
            libc::signal(libc::SIGABRT, libc::SIG_DFL);
        }
        if !recurs(signal, origin) {
            libc::raise(signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const mask, null_mut());
    }
}

/// Whether the instruction faults again on return, which gives a core file the first fault's details.
fn recurs(signal: c_int, origin: Origin) -> bool {
    match origin {
        Origin::Fault { code, .. } => {
            signal != libc::SIGTRAP
                && code != libc::SI_KERNEL
                && (signal, code) != (libc::SIGBUS, libc::BUS_MCEERR_AO)
        }
        origin => matches!(origin, Origin::StackOverflow { .. }),
    }
}

fn origin(signal: c_int, info: &siginfo_t, context: &ucontext_t) -> Origin {
    #[cfg(target_arch = "x86_64")]
    let stack = context.uc_mcontext.gregs[libc::REG_RSP as usize] as u64;
    #[cfg(target_arch = "aarch64")]
    let stack = context.uc_mcontext.sp;
    // SAFETY: both read plain numbers, and the code says which of them has a meaning.
    let (address, process) = unsafe { (info.si_addr() as u64, info.si_pid()) };
    match info.si_code {
        ..=0 if process as u32 == std::process::id() => Origin::Raised,
        ..=0 => Origin::Sent { process },
        _ if signal == libc::SIGSEGV && address.abs_diff(stack) < NEAR_THE_STACK => {
            Origin::StackOverflow { address }
        }
        code => Origin::Fault { code, address },
    }
}

/// Threads that crash later wait, since their end would be that of the report.
fn report_once(crash: Crash, registers: Option<*mut c_void>) {
    extern "C" fn report() {
        if let (Some(watch), Some(&(crash, registers))) = (WATCH.get(), FIRST.get()) {
            crash::report(watch.job, crash, registers as u64);
        }
    }
    if HAS_CRASHED.swap(true, SeqCst) {
        let deadline = Instant::now() + crash::PATIENCE;
        while !IS_REPORTED.load(SeqCst) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        return;
    }
    // SAFETY: only one thread ever gets here, so the contexts and the stack are its own. It has blocked
    // all signals, and `report` returns to it through the link.
    unsafe {
        let here = (&raw mut CONTEXTS).cast::<ucontext_t>();
        let there = here.add(1);
        let _ = FIRST.set((crash, registers.map_or(here.addr(), |it| it.addr())));
        libc::getcontext(there);
        ((*there).uc_stack, (*there).uc_link) = (describe(&raw mut REPORT_STACK), here);
        libc::makecontext(there, report, 0);
        libc::swapcontext(here, there);
    }
    IS_REPORTED.store(true, SeqCst);
}
