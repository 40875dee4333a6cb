//! The parent's side of a worker.

use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::job::{Job, Reply, read_line, write_line};
use crate::api::{Failure, Reason};
use crate::render::Limits;

/// The parent holds a reply twice while it reads it. The largest set fits.
const LONGEST_REPLY: u64 = 96 << 20;
/// Linux counts a process's time in these.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Settings {
    pub limits: Limits,
    pub skip_missing: bool,
    /// The process may take this many bytes.
    pub memory: u64,
}

/// A worker is killed when it is dropped.
pub struct Worker {
    pub handle: Handle,
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
}

/// Another thread watches or kills a busy worker through this.
#[derive(Clone)]
pub struct Handle(Arc<Mutex<Child>>);

#[derive(Debug)]
pub enum Death {
    NotStarted(io::Error),
    OutOfTime,
    /// A failed allocation and an overflow of the call stack both abort the process.
    OutOfMemory,
    Panicked,
    /// Something else has ended the process, which says nothing about the job.
    Killed,
}

impl Worker {
    pub fn start(settings: Settings) -> Result<Self, Death> {
        Self::spawn(settings).map_err(Death::NotStarted)
    }

    fn spawn(settings: Settings) -> io::Result<Self> {
        // The link leads to this very program even after its file has been replaced.
        let is_linux = cfg!(target_os = "linux");
        let program = if is_linux { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.arg0("valfold").arg("worker").env_clear();
        // The message of a panic could quote a secret.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let (input, output) = (BufWriter::new(input), BufReader::new(output));
        let mut worker = Self { handle: Handle(Arc::new(child.into())), input, output };
        write_line(&mut worker.input, &settings)?;
        Ok(worker)
    }

    /// This blocks until the worker has answered or is dead.
    pub fn run(mut self, job: &Job) -> Result<(Self, Reply), Death> {
        let mut output = (&mut self.output).take(LONGEST_REPLY);
        match job.write(&mut self.input).and_then(|()| read_line(&mut output)) {
            Ok(reply) => Ok((self, reply)),
            Err(_) if output.limit() == 0 => Err(Death::OutOfMemory),
            Err(_) => Err(self.cause_of_death()),
        }
    }

    fn cause_of_death(&self) -> Death {
        // A process that has closed its pipes keeps the status that it is ending with.
        self.handle.kill();
        match self.handle.0.lock().wait().map(|it| it.signal().map(Signal::from_named_raw)) {
            Ok(Some(Some(Signal::XCPU))) => Death::OutOfTime,
            Ok(Some(Some(Signal::ABORT | Signal::SEGV | Signal::BUS))) => Death::OutOfMemory,
            Ok(None) => Death::Panicked,
            _ => Death::Killed,
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.handle.kill();
        _ = self.handle.0.lock().wait();
    }
}

impl Handle {
    pub fn kill(&self) {
        // Whoever holds the lock for long has killed the process already.
        if let Some(mut child) = self.0.try_lock() {
            _ = child.kill();
        }
    }

    /// The worker has used the processor for this long. Only Linux tells.
    pub fn time_used(&self) -> Option<Duration> {
        let pid = self.0.try_lock()?.id();
        let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let ticks = status.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        Some(TICK * ticks.map(str::parse::<u32>).sum::<Result<u32, _>>().ok()?)
    }
}

impl Death {
    /// The words name no figure that was measured, so the same job gives the same status.
    pub fn failure(&self, limits: &Limits) -> Failure {
        let advice = "simplify the templates, schema or jsonPath, read less";
        let (reason, message) = match self {
            Self::NotStarted(why) => (Reason::ApiFailed, format!("cannot start a worker: {why}")),
            Self::Killed => (Reason::ApiFailed, "the worker was killed from outside".into()),
            Self::Panicked => (
                Reason::LimitExceeded,
                "rendering stopped on a fault in valfold; please report it with this spec".into(),
            ),
            Self::OutOfTime => (
                Reason::LimitExceeded,
                format!(
                    "rendering takes more than {} s of processor time; {advice}, or raise \
                     --render-timeout",
                    limits.render_seconds()
                ),
            ),
            Self::OutOfMemory => (
                Reason::LimitExceeded,
                format!(
                    "rendering takes more than {} MiB or nests too deep; {advice}, or raise \
                     --memory-limit",
                    limits.render_memory() >> 20
                ),
            ),
        };
        Failure::new(reason, message)
    }
}
