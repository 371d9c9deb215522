//! What a thread waits for, by the system call that it is in.

use std::fs;

use remoteprocess::ProcessMemory;
use unstall_recorder::format::Doing;

pub(super) struct Wait {
    pub doing: Doing,
    /// The address of the lock, if it waits for one, and the thread that has it, if that is known.
    pub lock: usize,
    pub holder: u32,
    /// The stack pointer and the instruction of a thread that does not run.
    pub registers: Option<[u64; 2]>,
}

/// Those that only x86 has.
#[cfg(target_arch = "x86_64")]
const OLD_CALLS: [i64; 4] = [libc::SYS_poll, libc::SYS_select, libc::SYS_epoll_wait, libc::SYS_pause];
#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: [i64; 4] = [-2; 4];

fn on_descriptor(pid: u32, descriptor: u64, reads: bool) -> Doing {
    let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).unwrap_or_default();
    let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| target.to_string_lossy().starts_with(prefix));
    let is_fifo = || fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).is_ok_and(|file| !file.is_file());
    match () {
        () if reads && (descriptor == 0 || begins(&["/dev/pts", "/dev/tty"])) => Doing::Accepting,
        () if is_fifo() => Doing::Receiving,
        () => Doing::Disk,
    }
}

fn doing(pid: u32, call: i64, arguments: &[u64]) -> Doing {
    let [poll, select, epoll, pause] = OLD_CALLS;
    let watching = |count: u64| if count == 0 { Doing::Sleeping } else { Doing::Polling };
    match call {
        libc::SYS_futex | libc::SYS_flock | libc::SYS_semtimedop => Doing::Locked,
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => {
            Doing::Sleeping
        }
        _ if call == pause => Doing::Sleeping,
        libc::SYS_accept | libc::SYS_accept4 => Doing::Accepting,
        _ if call == poll || call == libc::SYS_ppoll => watching(arguments[1]),
        _ if call == select || call == libc::SYS_pselect6 => watching(arguments[0]),
        _ if call == epoll || call == libc::SYS_epoll_pwait || call == libc::SYS_epoll_pwait2 => Doing::Polling,
        libc::SYS_read | libc::SYS_readv => on_descriptor(pid, arguments[0], true),
        libc::SYS_write | libc::SYS_writev => on_descriptor(pid, arguments[0], false),
        libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_connect => {
            Doing::Receiving
        }
        libc::SYS_wait4 | libc::SYS_waitid => Doing::AwaitsChild,
        libc::SYS_pread64
        | libc::SYS_pwrite64
        | libc::SYS_fsync
        | libc::SYS_fdatasync
        | libc::SYS_openat
        | libc::SYS_close => Doing::Disk,
        _ => Doing::Blocked,
    }
}

/// None if the thread has gone.
pub(super) fn of(process: &remoteprocess::Process, tid: u32) -> Option<Wait> {
    let pid = process.pid as u32;
    let plain = |doing: Doing| Wait { doing, lock: 0, holder: 0, registers: None };
    let Ok(line) = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")) else {
        let status = fs::read_to_string(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
        return Some(plain(if status.rsplit_once(") ")?.1.starts_with('R') { Doing::Running } else { Doing::Blocked }));
    };
    let mut words = line.split_whitespace();
    let Ok(call) = words.next()?.parse::<i64>() else { return Some(plain(Doing::Running)) };
    let numbers: Vec<u64> = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let (arguments, &registers) = numbers.split_last_chunk()?;
    let doing = if arguments.len() == 6 { doing(pid, call, arguments) } else { Doing::Blocked };
    let lock = if call == libc::SYS_futex { *arguments.first()? as usize } else { 0 };
    // glibc waits for a mutex until its word is no longer 2, and keeps the owner two words on.
    let owner =
        (lock != 0 && arguments.get(2) == Some(&2)).then(|| process.copy_struct::<u32>(lock + 8).ok()).flatten();
    let holder = owner.filter(|owner| fs::exists(format!("/proc/{pid}/task/{owner}")).is_ok_and(|exists| exists));
    Some(Wait { doing, lock, holder: holder.unwrap_or(0), registers: Some(registers) })
}
