//! The parent's side of a worker.

use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, getpriority_process, setpriority_pgrp};
use serde::{Deserialize, Serialize};

use super::job::{Job, Reply, write_line};
use crate::api::{Failure, Reason};
use crate::budget::NICENESS;
use crate::memory::{Charge, Shortage};
use crate::render::Limits;

/// The largest set fits.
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
    output: ChildStdout,
    /// The worker has seen a Secret of this namespace, and so serves no other.
    bound_to: Option<String>,
}

/// Another thread watches or kills a busy worker through this.
#[derive(Clone)]
pub struct Handle {
    child: Arc<Mutex<Child>>,
    has_yielded: Arc<AtomicBool>,
}

#[derive(Debug)]
pub enum Death {
    NotStarted(io::Error),
    OutOfTime,
    /// A failed allocation and an overflow of the call stack both abort the process.
    OutOfMemory,
    Panicked,
    /// The parent has no memory for the reply now.
    Unheard,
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
        // Only a group's priority can be set for all its threads at once.
        command.process_group(0);
        // The message of a panic could quote a secret.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let handle = Handle { child: Arc::new(child.into()), has_yielded: Arc::default() };
        let mut worker = Self { handle, input: BufWriter::new(input), output, bound_to: None };
        write_line(&mut worker.input, &settings)?;
        Ok(worker)
    }

    pub fn may_run(&self, job: &Job) -> bool {
        self.bound_to.as_ref().is_none_or(|namespace| *namespace == job.namespace)
    }

    /// This blocks until the worker has answered or is dead. The reply is charged as it arrives.
    pub fn run(mut self, job: &Job, charge: &mut Charge) -> Result<(Self, Reply), Death> {
        if job.has_secrets {
            self.bound_to = Some(job.namespace.clone());
        }
        job.write(&mut self.input).map_err(|_| self.cause_of_death())?;
        let output = BufReader::new(Metered((&mut self.output).take(LONGEST_REPLY), charge));
        match Reply::deserialize(&mut serde_json::Deserializer::from_reader(output)) {
            Ok(reply) => Ok((self, reply)),
            Err(why) if why.io_error_kind() == Some(io::ErrorKind::OutOfMemory) => {
                Err(Death::Unheard)
            }
            Err(_) if charge.bytes() >= LONGEST_REPLY => Err(Death::OutOfMemory),
            Err(_) => Err(self.cause_of_death()),
        }
    }

    fn cause_of_death(&self) -> Death {
        // A process that has closed its pipes keeps the status that it is ending with.
        self.handle.kill();
        match self.handle.child.lock().wait().map(|it| it.signal().map(Signal::from_named_raw)) {
            Ok(Some(Some(Signal::XCPU))) => Death::OutOfTime,
            Ok(Some(Some(Signal::ABORT | Signal::SEGV | Signal::BUS))) => Death::OutOfMemory,
            Ok(None) => Death::Panicked,
            _ => Death::Killed,
        }
    }
}

struct Metered<'a, R>(R, &'a mut Charge);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.add(count as u64).map_err(|_| io::ErrorKind::OutOfMemory)?;
        Ok(count)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.handle.kill();
        _ = self.handle.child.lock().wait();
    }
}

impl Handle {
    pub fn kill(&self) {
        // Whoever holds the lock for long has killed the process already.
        if let Some(mut child) = self.child.try_lock() {
            _ = child.kill();
        }
    }

    /// Lowers the worker's priority, which cannot be raised again.
    pub fn yield_processor(&self) {
        self.has_yielded.store(true, Ordering::Relaxed);
        if let (Some(child), Ok(own)) = (self.child.try_lock(), getpriority_process(None)) {
            _ = setpriority_pgrp(Some(Pid::from_child(&child)), own + NICENESS);
        }
    }

    pub fn has_yielded(&self) -> bool {
        self.has_yielded.load(Ordering::Relaxed)
    }

    /// The worker has used the processor for this long. Only Linux tells.
    pub fn time_used(&self) -> Option<Duration> {
        let pid = self.child.try_lock()?.id();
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
            Self::Unheard => return Shortage.into(),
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
