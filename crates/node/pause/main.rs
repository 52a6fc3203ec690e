//! The first process of every pod: it holds the namespaces open, and lets the kernel reap orphans.
//!
//! It makes its four system calls itself, so that it needs no C library and is about a kilobyte.

#![no_std]
#![no_main]

use core::arch::asm;

const SIGINT: usize = 2;
const SIGTERM: usize = 15;
const SIGCHLD: usize = 17;
const SIG_BLOCK: usize = 0;
const SIGNAL_SET_BYTES: usize = 8;

/// A `struct sigaction` whose handler is `SIG_IGN`. Children of a process that ignores SIGCHLD leave no zombies.
static IGNORE: [usize; 5] = [1, 0, 0, 0, 0];
static STOP_SIGNALS: [usize; 2] = [1 << (SIGINT - 1) | 1 << (SIGTERM - 1), 0];

/// The numbers of `rt_sigaction`, `rt_sigprocmask`, `rt_sigtimedwait` and `exit_group`.
const CALLS: [usize; 4] = cfg_select! {
    target_arch = "x86_64" => [13, 14, 128, 231],
    target_arch = "arm" => [174, 175, 177, 248],
    any(target_arch = "aarch64", target_arch = "riscv64") => [134, 135, 137, 94],
    _ => compile_error!("a Coracle node runs on x86-64, Arm or RISC-V"),
};

/// All four calls take a null third argument and a signal set's size as the fourth, or ignore both.
///
/// # Safety
///
/// `first` and `second` must be what the call expects.
unsafe fn call(number: usize, first: usize, second: usize) -> isize {
    let result;
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inout("rax") number => result, in("rdi") first, in("rsi") second, in("rdx") 0_usize,
            in("r10") SIGNAL_SET_BYTES, out("rcx") _, out("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inout("x0") first => result, in("x1") second, in("x2") 0_usize,
            in("x3") SIGNAL_SET_BYTES, options(nostack));
        #[cfg(target_arch = "riscv64")]
        asm!("ecall", in("a7") number, inout("a0") first => result, in("a1") second, in("a2") 0_usize,
            in("a3") SIGNAL_SET_BYTES, options(nostack));
        // In Thumb code r7 is the frame pointer, and so cannot be an operand.
        #[cfg(target_arch = "arm")]
        asm!("mov {saved}, r7", "mov r7, {number}", "svc 0", "mov r7, {saved}", saved = out(reg) _,
            number = in(reg) number, inout("r0") first => result, in("r1") second, in("r2") 0_usize,
            in("r3") SIGNAL_SET_BYTES, options(nostack));
    }
    result
}

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    let [sigaction, sigprocmask, sigtimedwait, exit_group] = CALLS;
    let (ignore, stop_signals) = (IGNORE.as_ptr() as usize, STOP_SIGNALS.as_ptr() as usize);
    // SAFETY: the kernel only reads through these pointers, and less than the statics hold.
    unsafe {
        call(sigaction, SIGCHLD, ignore);
        call(sigprocmask, SIG_BLOCK, stop_signals);
        loop {
            if call(sigtimedwait, stop_signals, 0) > 0 {
                call(exit_group, 0, 0);
            }
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
