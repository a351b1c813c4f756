//! A program of its own, since the handlers must be set before MPI starts.
#![allow(unsafe_code)]

/// Each differs in one way from the standard library's handler, which the crash report stands before.
const CASES: [(i32, i32, Option<i32>); 3] = [
    (libc::SIGSEGV, libc::SA_NODEFER, None),
    (libc::SIGBUS, 0, Some(libc::SIGUSR1)),
    (libc::SIGILL, 0, None),
];

extern "C" fn handler(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = set_handlers;

extern "C" fn set_handlers() {
    for (signal, flag, blocked) in CASES {
        // SAFETY: zeros are valid for the record, and the handler has the signature that its flags announce.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handler as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | flag;
            if let Some(blocked) = blocked {
                libc::sigaddset(&raw mut action.sa_mask, blocked);
            }
            libc::sigaction(signal, &raw const action, std::ptr::null_mut());
        }
    }
}

fn handler_of(signal: i32) -> usize {
    // SAFETY: zeros are valid for the record, which the call only fills.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction
    }
}

#[rmpi_test::test(ranks = 1)]
fn a_program_keeps_its_own_signal_handlers() {
    assert_ne!(handler_of(libc::SIGFPE), libc::SIG_DFL);
    let own = handler as *const () as usize;
    assert_eq!(CASES.map(|(signal, ..)| handler_of(signal)), [own; 3]);
}
