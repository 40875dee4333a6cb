//! Watching a controller without asking the API server anything: times come from the audit log's
//! own stamps, CPU and memory from `/proc`.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use crate::harness::{Audit, Cluster, Options, Process, Request, Source, text, until};

/// Far more than valfold needs at any size.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// One garbage collection in the API server can add half to a short run, so those are repeated often.
pub fn repeats(size: usize) -> usize {
    if size < 1000 { 15 } else { 3 }
}

pub fn cluster() -> Cluster {
    let cluster = Cluster::start(Options { audit: Audit::FinishedWrites, ..Options::default() });
    // The API server sets a custom kind up on its first use, which no contestant should pay for.
    let api = cluster.api();
    for crd in
        api.get(&api.collection("CustomResourceDefinition", "")).json()["items"].as_array().unwrap()
    {
        let collection = api.collection(text(&crd["spec"]["names"]["kind"]), "");
        until("a custom kind to be served", || api.get(&collection).is_ok());
    }
    cluster
}

/// Something that began at a known moment, and the writes that followed.
pub struct Phase {
    cluster: Cluster,
    start: Timestamp,
    first: usize,
    cpu_before: Cpu,
}

impl Phase {
    /// Begins now, for a process that is about to be started.
    pub fn begin(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            first: cluster.request_count(),
            cpu_before: Cpu::default(),
            start: Timestamp::now(),
        }
    }

    /// Commits one file. The phase begins as the source's new status is sent.
    pub fn commit(
        cluster: &Cluster,
        process: &Process,
        source: &Source,
        path: &str,
        content: &str,
    ) -> Self {
        source.stage(path, content.as_bytes());
        let status = source.ready_status(source.store(source.pack()));
        let phase = Self { cpu_before: Cpu::of(process), ..Self::begin(cluster) };
        source.patch_status(status);
        phase
    }

    /// Seconds until `counts` has accepted a successful write for each of `names` objects; `None` past `limit`.
    pub fn until(
        &self,
        names: usize,
        limit: Duration,
        mut counts: impl FnMut(&Request) -> bool,
    ) -> Option<f64> {
        let (mut seen, mut done, waiting) = (self.first, HashSet::new(), Instant::now());
        while waiting.elapsed() < limit {
            for write in self.cluster.requests_after(seen) {
                seen += 1;
                if write.code < Some(300)
                    && counts(&write)
                    && done.insert(write.name)
                    && done.len() == names
                {
                    return Some(
                        write
                            .time
                            .parse::<Timestamp>()
                            .unwrap()
                            .duration_since(self.start)
                            .as_secs_f64(),
                    );
                }
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        None
    }

    /// Seconds until `stacks` stacks have signalled the HelmRelease of their name and then written their status.
    pub fn until_published(&self, stacks: usize) -> f64 {
        let mut signalled = HashSet::new();
        let published = self.until(stacks, PATIENCE, |write| {
            if write.resource == "helmreleases" {
                signalled.insert(write.name.clone());
            }
            write.resource == "valuestacks/status" && signalled.contains(&write.name)
        });
        published.expect("valfold publishes every stack")
    }

    /// Seconds until the HelmRelease `name` is patched.
    pub fn until_signalled(&self, name: &str) -> f64 {
        self.until(1, PATIENCE, |write| write.resource == "helmreleases" && write.name == name)
            .expect("valfold signals")
    }

    /// Waits until `process` neither computes nor writes, and returns the CPU seconds that the phase cost it.
    pub fn until_idle(&self, process: &Process) -> f64 {
        let waiting = Instant::now();
        loop {
            let (cpu, writes) = (Cpu::of(process), self.writes());
            std::thread::sleep(Duration::from_millis(400));
            process.assert_running();
            let now = Cpu::of(process);
            if now.since(&cpu) < 0.003 && self.writes() == writes {
                return now.since(&self.cpu_before);
            }
            assert!(waiting.elapsed() < PATIENCE, "the controller never comes to rest");
        }
    }

    /// All writes so far, events included.
    pub fn writes(&self) -> f64 {
        (self.cluster.request_count() - self.first) as f64
    }
}

/// The kernel's two accounts of a process's CPU seconds: one in hundredths, and an exact one that
/// forgets threads that have ended. Neither overstates by more than a tick, so the larger counts.
#[derive(Default)]
struct Cpu {
    coarse: f64,
    by_thread: HashMap<std::path::PathBuf, f64>,
}

impl Cpu {
    fn of(process: &Process) -> Self {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
        let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        let threads = std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
        let exact = |thread: std::fs::DirEntry| {
            let schedstat = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.path(), schedstat.split(' ').next()?.parse::<f64>().ok()? / 1e9))
        };
        Self {
            coarse: user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum(),
            by_thread: threads.filter_map(exact).collect(),
        }
    }

    fn since(&self, earlier: &Self) -> f64 {
        let exact = self
            .by_thread
            .iter()
            .map(|(thread, seconds)| seconds - earlier.by_thread.get(thread).unwrap_or(&0.0));
        exact.sum::<f64>().max(self.coarse - earlier.coarse)
    }
}

/// The most MiB that `process` has had resident.
pub fn peak_memory(process: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    kibibytes.trim().parse::<f64>().unwrap() / 1024.0
}
