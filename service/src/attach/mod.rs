//! Looks at a program that was started without unstall: its threads by sampling, its GPU by NVML, and a kernel that
//! spins by cuda-gdb.

mod debugger;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use unstall_analysis::report::Status;
use unstall_analysis::{Analysis, Options};
use unstall_ingest::litter::Litter;
use unstall_ingest::{Attached, Device, Ending, Trace, printable};

use crate::gpus;
use crate::sampler::{Sampler, family};

const READINGS: u32 = 12;
const SPACING: Duration = Duration::from_millis(250);

/// The script or the program. Any other word of its command line may hold a secret.
pub fn name_of(pid: u32) -> String {
    let line = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).into_owned();
    let script = line
        .split('\0')
        .find(|word| word.ends_with(".py") && Path::new(&format!("/proc/{pid}/cwd")).join(word).is_file());
    let program = || printable(fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim());
    script.map_or_else(program, |script| crate::load::file_name(script.as_ref()))
}

/// What to change, by Yama's setting and by whose process it is.
fn remedy(scope: Option<u32>, is_own: bool, is_root: bool) -> &'static str {
    match scope {
        Some(3) => {
            "kernel.yama.ptrace_scope is 3, which only a reboot undoes; start the program under `unstall watch` after that"
        }
        _ if is_root => {
            "this container lacks the capability SYS_PTRACE; start it with `--cap-add SYS_PTRACE`, or attach from the host"
        }
        _ if !is_own => "it belongs to another user; run this as that user, or with sudo",
        Some(1 | 2) => {
            "kernel.yama.ptrace_scope forbids it; run this with sudo, or first `sudo sysctl kernel.yama.ptrace_scope=0`"
        }
        _ => "it has made itself untraceable, or a security module forbids it; run this with sudo",
    }
}

pub fn check_right(pid: u32) -> Result<()> {
    ensure!(pid != std::process::id(), "process {pid} is this unstall itself");
    match fs::File::open(format!("/proc/{pid}/mem")) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
                .ok()
                .and_then(|scope| scope.trim().parse().ok());
            let user = rustix::process::geteuid();
            let is_own = fs::metadata(format!("/proc/{pid}")).is_ok_and(|folder| folder.uid() == user.as_raw());
            bail!("unstall may not read process {pid}: {}", remedy(scope, is_own, user.is_root()))
        }
        Err(_) => bail!("there is no process {pid}; `unstall attach` alone lists those that use a GPU"),
    }
}

pub fn look_at(root: u32) -> Result<Trace> {
    let on_gpu: Vec<u32> = family(root).into_iter().filter(|&pid| gpus::is_used_by(pid)).collect();
    let (folder, first) = (Litter::folder().context("set TMPDIR to a folder with room")?, on_gpu.clone());
    let sampler = Sampler::start(&folder, 64 << 20, crate::recorder::inject::OFTEN, root, move || first.clone())
        .context("set TMPDIR to a folder with room")?;
    let mut readings = Vec::new();
    for _ in 0..READINGS {
        std::thread::sleep(SPACING);
        readings.extend(gpus::of(&on_gpu));
    }
    sampler.trouble().into_iter().for_each(|why| crate::messages::tell(&format!("unstall: {why}.")));
    drop(sampler);
    let recording = crate::recorder::inject::snapshot(&folder, Ending::Stopped(None), u64::MAX)?;
    let mut trace = unstall_ingest::open(&recording, &unstall_ingest::Options::default())?;
    ensure!(!trace.samples.is_empty(), "process {root} ended before it could be looked at");

    // Of several GPUs, the busiest tells: a rank that is absent leaves its own idle.
    let mean = |index: u32, part: usize| {
        let own = readings.iter().filter(|(gpu, _)| gpu.index == index).filter_map(|(gpu, _)| gpu.busy);
        own.clone().map(|busy| busy[part]).sum::<u32>().checked_div(own.count() as u32)
    };
    let busiest = readings.iter().max_by_key(|(gpu, _)| mean(gpu.index, 0));
    let pid = busiest
        .and_then(|(gpu, _)| on_gpu.iter().find(|pid| gpu.pids.contains(pid)))
        .or(on_gpu.first())
        .map_or(root, |&pid| pid);
    trace.devices.extend(busiest.map(|(gpu, _)| Device { id: gpu.index, name: gpu.name.clone(), ..Device::default() }));
    let gpu = busiest.and_then(|(gpu, _)| Some([mean(gpu.index, 0)?, mean(gpu.index, 1)?]));
    let mut attached =
        Attached { pid, gpu, is_shared: busiest.is_some_and(|(_, others)| *others > 0), no_kernel: None };
    trace.capture.attached = Some(attached.clone());

    // A debugger stops the program for seconds, which only one that stands still can spare.
    let report = Analysis::new(trace.clone(), &Options::default())?.report()?;
    if report.verdict.status == Status::Hung && report.findings.iter().any(|finding| finding.rule == "hung-kernel") {
        attached.no_kernel = debugger::add_kernels(pid, &mut trace).err().map(|why| crate::messages::describe(&why));
        trace.capture.attached = Some(attached);
    }
    Ok(trace)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_reason_for_a_refusal_has_its_own_remedy() {
        let cases = [
            (Some(1), true, false, "ptrace_scope=0"),
            (None, false, false, "another user"),
            (Some(1), true, true, "SYS_PTRACE"),
            (Some(3), true, true, "reboot"),
        ];
        for (scope, is_own, is_root, words) in cases {
            assert!(super::remedy(scope, is_own, is_root).contains(words), "{words}");
        }
    }
}
