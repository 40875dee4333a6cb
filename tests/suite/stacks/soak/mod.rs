//! Random edits under every kind of fault. One round runs here; `hack/soak` runs more, with any seed.

mod fleet;

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;

use crate::harness::*;
use fleet::{CANARY, Fleet};

const EDITS_PER_TROUBLE: usize = 12;
const FLAGS: [&str; 5] = [
    "--log-level=trace",
    "--enable-leader-election",
    "--leader-election-lease-duration=4s",
    "--leader-election-renew-deadline=3500ms",
    "--leader-election-retry-period=300ms",
];

#[derive(Clone, Copy, Debug)]
enum Trouble {
    KillLeader,
    FreezeLeader,
    RestartApiServer,
    StallWatches,
    ExpireWatches,
    FailAndDelayCalls,
    BreakDownloads,
}

/// A round has each of them once.
const TROUBLES: [Trouble; 7] = [
    Trouble::KillLeader,
    Trouble::FreezeLeader,
    Trouble::RestartApiServer,
    Trouble::StallWatches,
    Trouble::ExpireWatches,
    Trouble::FailAndDelayCalls,
    Trouble::BreakDownloads,
];

struct Soak {
    rng: Rng,
    ns: Namespace,
    fleet: Fleet,
    proxy: Proxy,
    replicas: [Controller; 2],
    /// The statuses and metrics seen on the way.
    shown: String,
}

impl Soak {
    fn suffer(&mut self, trouble: Trouble) {
        let leader = self.leader();
        self.edit(EDITS_PER_TROUBLE / 3);
        match trouble {
            Trouble::KillLeader => self.replicas[leader].kill(),
            Trouble::FreezeLeader => self.replicas[leader].signal("STOP"),
            Trouble::RestartApiServer => {
                self.ns.cluster.stop_api_server();
                self.ns.cluster.start_api_server();
            }
            Trouble::StallWatches | Trouble::ExpireWatches => {
                let mut kinds = WATCHED;
                self.rng.shuffle(&mut kinds);
                self.proxy.stall_watches(&kinds[..self.rng.usize(1..kinds.len())]);
            }
            Trouble::FailAndDelayCalls => {
                let mut rng = self.rng.fork();
                self.proxy.treat(move |_| match rng.u8(..10) {
                    0 => Treatment::Fail,
                    1 => Treatment::LoseAnswer,
                    2..5 => Treatment::Delay(Duration::from_millis(rng.u64(..300))),
                    _ => Treatment::Pass,
                });
            }
            Trouble::BreakDownloads => {
                let faults = [Fault::NotFound, Fault::Hang, Fault::Truncate, Fault::WrongDigest];
                for source in [&self.fleet.platform, &self.fleet.site] {
                    source.break_downloads(self.rng.choice(faults).unwrap());
                }
            }
        }
        self.edit(EDITS_PER_TROUBLE * 2 / 3);
        match trouble {
            Trouble::KillLeader | Trouble::RestartApiServer => {}
            Trouble::FreezeLeader => {
                until("the standby to take over", || leads(&self.replicas[1 - leader]));
                self.replicas[leader].signal("CONT");
                self.replicas[leader].until_exit();
            }
            Trouble::StallWatches => self.proxy.stall_watches(&[]),
            Trouble::ExpireWatches => self.proxy.expire_watches(),
            Trouble::FailAndDelayCalls => self.proxy.treat(|_| Treatment::Pass),
            Trouble::BreakDownloads => {
                self.fleet.platform.heal();
                self.fleet.site.heal();
            }
        }
    }

    fn edit(&mut self, count: usize) {
        for _ in 0..count {
            self.fleet.edit(&mut self.rng);
            // This waits for nothing: it lets edits fall into every phase of a pass.
            std::thread::sleep(Duration::from_millis(self.rng.u64(..12).pow(2)));
        }
        self.shown += &json!(self.ns.list("ValueStack")).to_string();
    }

    /// Does the kubelet's job.
    fn restart_the_dead(&mut self) {
        for replica in self.replicas.iter_mut().filter(|it| it.exit_status().is_some()) {
            replica.restart();
        }
    }

    fn leader(&mut self) -> usize {
        eventually("a leader", || {
            self.restart_the_dead();
            self.replicas.iter().position(leads).ok_or_else(String::new)
        })
    }

    /// Without any nudge, every output must become right, and its release be told after that.
    fn until_all_is_right(&mut self) {
        eventually("every output to be right and signalled", || {
            self.restart_the_dead();
            self.fleet.apps.iter().try_for_each(|app| {
                let output = app.output.try_get().unwrap_or_default();
                let (stack, release) = (app.stack.get(), app.release.get());
                let is_right = data(&output, "values.yaml")
                    .is_some_and(|it| yaml(&it) == *app.result())
                    && annotation(&release, REQUESTED_AT) == annotation(&output, TOKEN)
                    && is_ready(&stack)
                    && condition(&stack, "Held").is_null();
                let story = || format!("expected {}\n{output}\n{release}\n{stack}", app.result());
                is_right.then_some(()).ok_or_else(story)
            })
        });
        self.shown.extend(self.replicas.iter().map(metrics));
    }
}

/// Empty if the process has just ended.
fn metrics(replica: &Controller) -> String {
    let reply = http_get(&format!("http://{}/metrics", replica.metrics_address()));
    if reply.is_ok() { reply.body } else { String::new() }
}

fn leads(replica: &Controller) -> bool {
    metrics(replica).contains("valfold_leader 1")
}

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect("a number"))
}

#[test]
fn every_output_is_a_result_that_the_inputs_had_and_no_signal_is_lost() {
    let (seed, rounds) = (setting("VALFOLD_SOAK_SEED"), setting("VALFOLD_SOAK_ROUNDS"));
    println!("seed {seed}, {rounds} rounds");
    // The recording is replayed from etcd, which must forget nothing.
    let api_server_arguments =
        ["--watch-cache-sizes=secrets#0", "--etcd-compaction-interval=0"].map(String::from).into();
    let audit = Audit::FinishedWrites;
    let ns =
        Cluster::start(Options { api_server_arguments, audit, ..Options::default() }).namespace();
    let (recording, started) = (ns.record_secrets(), Instant::now());
    let proxy = Proxy::start(ns.api());
    let mut soak = Soak {
        rng: Rng::with_seed(seed),
        fleet: Fleet::create(&ns),
        replicas: [(); 2].map(|()| proxy.controller(&ns, &FLAGS)),
        shown: String::new(),
        proxy,
        ns,
    };
    soak.until_all_is_right();

    let mut checks = 0;
    for _ in 0..rounds {
        let mut troubles = TROUBLES;
        soak.rng.shuffle(&mut troubles);
        for (position, trouble) in troubles.into_iter().enumerate() {
            println!("{:.0?}: {trouble:?}", started.elapsed());
            soak.suffer(trouble);
            // A later edit would cover up a lost wake, and a check each time would keep troubles apart.
            if soak.rng.bool() || position + 1 == troubles.len() {
                soak.until_all_is_right();
                checks += 1;
            }
        }
    }

    let Soak { ns, fleet, replicas, mut shown, .. } = soak;
    let versions = recording.finish();
    let written: usize =
        fleet.apps.iter().map(|app| app.check(&versions.of(app.output.name()))).sum();
    assert!(written > fleet.apps.len());

    shown += &json!([ns.list("Event"), ns.list("ValueStack"), ns.list("HelmRelease")]).to_string();
    shown.extend(replicas.iter().map(|replica| replica.logs()));
    let mut forbidden = vec![CANARY.to_owned(), BASE64_STANDARD.encode("password: canary-5")];
    let secret_outputs = fleet.apps.iter().filter(|app| app.result()["password"].is_string());
    forbidden.extend(secret_outputs.map(|app| digest(app.stack.output_text().as_bytes())));
    for secret in forbidden {
        assert_eq!(shown.lines().find(|line| line.contains(&secret)), None, "{secret} leaked");
    }
    println!(
        "{:.0?}: {} edits, {} troubles, {written} Secret versions, {checks} checks of all outputs, \
         {} bytes searched for the canary",
        started.elapsed(),
        fleet.edits,
        rounds as usize * TROUBLES.len(),
        shown.len(),
    );
}
