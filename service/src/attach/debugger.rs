//! Asks cuda-gdb which kernels a process runs, and where their threads stand.
//!
//! It runs in a process group of its own, and takes its commands from a pipe. When that closes, for whatever reason, it
//! lets the program go on.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use unstall_ingest::{Frame, Spot, Trace, printable};

use crate::recorder::wait_until;

const PATIENCE: Duration = Duration::from_secs(90);
const DONE: &str = "@unstall";
const MOST_KERNELS: usize = 4;
const MOST_SPOTS: usize = 12;

struct Debugger {
    child: Child,
    lines: Receiver<String>,
    deadline: Instant,
}

impl Debugger {
    fn start() -> Result<Self> {
        let toolkit = std::env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
        let program = which::which("cuda-gdb").or_else(|_| which::which(toolkit.join("bin/cuda-gdb")));
        let mut command =
            Command::new(program.ok().context("cuda-gdb, which would name the kernel, is not installed")?);
        command.args(["-q", "-nx"]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, (sender, lines)) =
            (command.env("DEBUGINFOD_URLS", "").spawn().context("cuda-gdb did not start")?, channel());
        let output = BufReader::new(child.stdout.take().context("cuda-gdb has no output")?);
        std::thread::spawn(move || {
            output
                .split(b'\n')
                .map_while(Result::ok)
                .for_each(|line| _ = sender.send(printable(&String::from_utf8_lossy(&line))))
        });
        let mut debugger = Self { child, lines, deadline: Instant::now() + PATIENCE };
        debugger.ask("set confirm off\nset width 0\nset height 0\nset prompt\nset auto-load off\nset filename-display absolute\nset print frame-arguments none")?;
        Ok(debugger)
    }

    fn ask(&mut self, commands: &str) -> Result<Vec<String>> {
        let input = self.child.stdin.as_mut().context("cuda-gdb has no input")?;
        writeln!(input, "{commands}\necho \\n{DONE}\\n").context("cuda-gdb has ended")?;
        let mut answer = Vec::new();
        loop {
            match self.lines.recv_timeout(self.deadline.saturating_duration_since(Instant::now())).ok() {
                Some(line) if line == DONE => return Ok(answer),
                line => answer.push(line.context("cuda-gdb did not answer")?),
            }
        }
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        // It also detaches on SIGTERM. SIGKILL could leave the GPU stopped.
        if !wait_until(Some(Duration::from_secs(20)), || !matches!(self.child.try_wait(), Ok(None))) {
            _ = rustix::process::kill_process(
                rustix::process::Pid::from_child(&self.child),
                rustix::process::Signal::TERM,
            );
        }
    }
}

/// Of `(1,2,3)`.
fn triple(word: &str) -> Option<[u32; 3]> {
    let numbers = word.strip_prefix('(')?.strip_suffix(')')?.split(',').map(|number| number.parse().ok());
    numbers.collect::<Option<Vec<u32>>>()?.try_into().ok()
}

/// A row of `info cuda kernels`: its number, its grid, its block and its name.
fn kernel(row: &str) -> Option<(u32, [u32; 3], [u32; 3], String)> {
    let words: Vec<&str> = row.trim_start_matches('*').split_whitespace().collect();
    let at = words.iter().position(|word| triple(word).is_some())?;
    Some((words[0].parse().ok()?, triple(words[at])?, triple(words.get(at + 1)?)?, words[at + 2..].join(" ")))
}

/// The rows of `info cuda threads`, joined by their instruction.
fn spots(rows: &[String]) -> Vec<Spot> {
    let mut spots: Vec<(&str, Spot)> = Vec::new();
    for row in rows {
        let words: Vec<&str> = row.trim_start_matches('*').split_whitespace().collect();
        let [block, thread, _, _, count, address, ..] = words[..] else { continue };
        let (Some(block), Some(thread), Ok(threads)) = (triple(block), triple(thread), count.parse()) else { continue };
        match spots.iter_mut().find(|(known, _)| *known == address) {
            Some((_, spot)) => spot.threads += threads,
            None => spots.push((address, Spot { stack: 0, threads, waits: false, first: [block, thread] })),
        }
    }
    spots.into_iter().map(|(_, spot)| spot).collect()
}

/// Of `#1  0x7f00 in scan<<<(4,1,1),(32,1,1)>>> (out=...) at /src/scan.cu:12`.
fn frame(line: &str) -> Option<Frame> {
    let text = line.strip_prefix('#')?.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start();
    let text = text.split_once(" in ").filter(|_| text.starts_with("0x")).map_or(text, |(_, rest)| rest);
    let place = text.rsplit_once(" at ").and_then(|(_, place)| place.rsplit_once(':'));
    let function = text.split("<<<").next()?.split(" (").next()?.to_owned();
    Some(Frame {
        function,
        file: place.map_or("", |(file, _)| file).to_owned(),
        line: place.and_then(|(_, line)| line.parse().ok()),
    })
}

/// By the instruction before and the one at hand. Threads that wait for their block have passed the barrier, and those that
/// wait for their warp stand at it.
fn waits(lines: &[String]) -> bool {
    let has = |line: &String, names: [&str; 2]| names.iter().any(|name| line.contains(name));
    let mut code = lines.iter().filter(|line| line.contains("0x"));
    code.next().is_some_and(|before| has(before, ["BAR.SYNC", "BAR.RED"]))
        || code.next().is_some_and(|own| has(own, ["BSYNC", "WARPSYNC"]))
}

pub fn add_kernels(pid: u32, trace: &mut Trace) -> Result<()> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    ensure!(
        !maps.contains("libunstall_recorder") && !maps.contains("libToolsInjection"),
        "it runs under unstall or nsys, which keeps cuda-gdb from seeing its kernels"
    );
    let mut debugger = Debugger::start()?;
    let kernels = debugger.ask(&format!("attach {pid}\ninfo cuda kernels"))?;
    for (number, grid, block, name) in kernels.iter().filter_map(|row| kernel(row)).take(MOST_KERNELS) {
        let mut found = Vec::new();
        for mut spot in
            spots(&debugger.ask(&format!("info cuda threads kernel {number}"))?).into_iter().take(MOST_SPOTS)
        {
            let [block, thread] = spot.first.map(|[x, y, z]| format!("({x},{y},{z})"));
            let stack = debugger.ask(&format!("cuda kernel {number} block {block} thread {thread}\nbacktrace 16"))?;
            spot.waits = waits(&debugger.ask("x/2i $pc-16")?);
            found.push((stack.iter().filter_map(|line| frame(line)).collect(), spot));
        }
        trace.add_resident(&name, grid, block.iter().fold(1, |all, &side| side.saturating_mul(all)), found);
    }
    ensure!(trace.dump.is_some(), "cuda-gdb saw no kernel, as when a profiler is active in the program");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Vec<String> {
        text.lines().map(str::to_owned).collect()
    }

    #[test]
    fn a_kernels_row_gives_its_shape() {
        let row = "*      0      -   0    1 Active 0x0040000000000000 (2,1,1) (16,1,1) scan() ";
        assert_eq!(kernel(row), Some((0, [2, 1, 1], [16, 1, 1], "scan()".to_owned())));
        assert_eq!(kernel("[Switching focus to CUDA kernel 0, grid 1, block (1,0,0), thread (0,0,0), device 0]"), None);
    }

    #[test]
    fn threads_at_one_instruction_are_one_spot() {
        let found = spots(&lines(
            "  BlockIdx ThreadIdx To BlockIdx ThreadIdx Count   PC Filename  Line\nKernel 0\n\
             *  (1,0,0)   (0,0,0)     (1,0,0)  (15,0,0)    16 0x10 /src/scan.cu    12\n\
                (2,0,0)   (0,0,0)     (2,0,0)   (0,0,0)     1 0x40 /src/scan.cu    14\n\
                (2,0,0)   (1,0,0)     (2,0,0)  (15,0,0)    15 0x10 /src/scan.cu    12",
        ));
        assert_eq!(Vec::from_iter(found.iter().map(|spot| (spot.threads, spot.first[0][0]))), [(31, 1), (1, 2)]);
    }

    #[test]
    fn a_frame_has_its_function_and_line() {
        let found = frame("#0  0x00007fd8fb7ac410 in scan<<<(2,1,1),(16,1,1)>>> () at /src/scan.cu:12").unwrap();
        assert_eq!((&*found.function, &*found.file, found.line), ("scan", "/src/scan.cu", Some(12)));
        assert!(frame("CUDA focus unchanged.").is_none());
    }

    #[test]
    fn only_threads_behind_a_barrier_wait() {
        assert!(waits(&lines("   0x400 <scan+512>: BAR.SYNC 0x0\n=> 0x410 <scan+528>: ISETP.NE.AND P0,PT,R8,0x20,PT")));
        assert!(!waits(&lines("   0x400 <scan+512>: LDG.E R8,[R8.64]\n=> 0x410 <scan+528>: BAR.SYNC 0x0")));
    }
}
