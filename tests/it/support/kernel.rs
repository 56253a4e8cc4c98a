//! An older kernel, for one test.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Runs `test` on a thread that lacks the system call, as does all that it starts.
pub fn kernel_without(call: libc::c_long, test: fn()) {
    let (calls, missing) = ([(call, Vec::new())].into(), SeccompAction::Errno(libc::ENOSYS.unsigned_abs()));
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, missing, architecture).unwrap();
    let filtered = move || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        test();
    };
    std::thread::spawn(filtered).join().unwrap();
}
