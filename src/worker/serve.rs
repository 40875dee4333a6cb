//! The worker's side: it confines itself, and runs jobs until its parent is gone.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc;
use std::{panic, process, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::Settings;
use super::job::{Request, read_line, write_line};
use crate::render::Engine;

/// This is less than the parent's threads have, so what fits here fits there.
const STACK_BYTES: usize = 7 << 20;
const CACHE_BYTES: u64 = 16 << 20;

pub fn serve() -> io::Result<()> {
    let mut input = io::stdin().lock();
    let Settings { limits, skip_missing, memory } = read_line(&mut input)?;
    let mut engine = Engine::new(limits, CACHE_BYTES);
    engine.skip_missing = skip_missing;
    panic::set_hook(Box::new(|_| process::exit(1)));
    confine(memory)?;

    let (sender, jobs) = mpsc::channel::<Request>();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let mut output = BufWriter::new(io::stdout().lock());
        let _ = jobs.into_iter().try_for_each(|job| {
            allow_seconds(limits.render_seconds())?;
            write_line(&mut output, &job.run(&engine))?;
            output.flush()
        });
        process::exit(1)
    })?;
    // The pipe closes however the parent ends, and this thread is always there to see it.
    while sender.send(Request::read(&mut input)?).is_ok() {}
    Ok(())
}

/// With no descriptor to spare, the process can open neither a token's file nor a connection.
fn confine(memory: u64) -> io::Result<()> {
    let memory = getrlimit(Resource::Data).current.map_or(memory, |given| given.min(memory));
    for (resource, most) in [(Resource::Core, 0), (Resource::Nofile, 0), (Resource::Data, memory)] {
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    // A host that pipes core dumps to a program ignores their limit.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// The system counts whole seconds, over the life of the process.
fn allow_seconds(seconds: u64) -> io::Result<()> {
    let used = clock_gettime(ClockId::ProcessCPUTime).tv_sec.unsigned_abs() + 1;
    let maximum = getrlimit(Resource::Cpu).maximum;
    let current = Some(used.saturating_add(seconds).min(maximum.unwrap_or(u64::MAX)));
    Ok(setrlimit(Resource::Cpu, Rlimit { current, maximum })?)
}
