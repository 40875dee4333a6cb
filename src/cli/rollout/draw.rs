//! A policy's status becomes a headline, a bar for each wave, and the failures.

use std::time::SystemTime;

use serde_json::{Value as Json, json};

use crate::api::rollout::{Phase, PolicyStatus, RolloutPolicy, WaveStatus};
use crate::api::schedule::parse_time;
use crate::cli::style::{Palette, Tint};

const BAR: u32 = 24;

pub struct Shown {
    pub policy: RolloutPolicy,
    /// These are the messages of the status's failures, as far as they could be read.
    pub errors: Vec<Option<String>>,
}

impl Shown {
    pub fn to_json(&self) -> Json {
        let RolloutPolicy { metadata, spec, status } = &self.policy;
        let mut json = json!(PolicyStatus { checkpoint: None, ..status.clone() });
        for (at, error) in self.errors.iter().enumerate() {
            json["failures"][at]["message"] = json!(error);
        }
        (json["namespace"], json["name"]) = (json!(metadata.namespace), json!(metadata.name));
        json["suspended"] = spec.suspend.into();
        json
    }

    /// With `now`, times also say how far off they are.
    pub fn draw(&self, palette: Palette, now: Option<SystemTime>) -> String {
        let RolloutPolicy { metadata, spec, status } = &self.policy;
        let problem = status.header.conditions.ready().filter(|it| it.is_false());
        let has_failures = !status.failures.is_empty();
        let (tint, state) = match status.phase {
            _ if problem.is_some() => (Tint::Red, "✘ holds all its stacks"),
            _ if status.header.observed_generation < 1 => {
                (Tint::Yellow, "no controller has seen it yet")
            }
            _ if spec.suspend => (Tint::Yellow, "‖ suspended"),
            Phase::Halted => (Tint::Red, "✘ halted"),
            Phase::AwaitingApproval => (Tint::Yellow, "? waiting for approval"),
            Phase::Progressing | Phase::Suspended => (Tint::Cyan, "► rolling out"),
            Phase::Idle if has_failures => {
                (Tint::Yellow, "no change waits, but some stacks have failed")
            }
            Phase::Idle => (Tint::Green, "✔ no change waits"),
        };
        let title = self.policy.id().to_string();
        let mut lines = vec![format!(
            "{}  {}",
            palette.paint(Tint::Strong, &title),
            palette.paint(tint, state)
        )];
        let labelled = |label: &str, text: &str| {
            format!(
                "  {} {}",
                palette.paint(Tint::Faint, &format!("{label:<7}")),
                palette.paint(Tint::Plain, text)
            )
        };
        lines.extend(problem.map(|it| labelled("problem", &it.message)));
        lines.extend(status.changes.iter().map(|it| labelled("change", it)));
        lines.extend(status.started_at.iter().map(|it| labelled("began", &moment(it, now))));
        lines.extend(status.waves.first().map(|_| String::new()));

        let width = status.waves.iter().map(|it| it.name.len()).max().unwrap_or(0);
        let counts =
            Vec::from_iter(status.waves.iter().map(|it| format!("{}/{}", it.done, altered(it))));
        let digits = counts.iter().map(String::len).max().unwrap_or(0);
        for (wave, count) in status.waves.iter().zip(&counts) {
            let name = format!("{:<width$}", wave.name);
            let (name, bar, words) =
                (palette.paint(Tint::Strong, &name), bar(wave, palette), words(wave, now));
            lines.push(format!(
                "  {name}  {bar}  {count:>digits$}  {}",
                palette.paint(Tint::Plain, &words)
            ));
        }

        let mut notes = Vec::new();
        for (failed, error) in status.failures.iter().zip(&self.errors) {
            let line = format!(
                "✘ {}/{}/{}: {}",
                failed.kind, failed.namespace, failed.name, failed.reason
            );
            notes.push(format!("  {}", palette.paint(Tint::Red, &line)));
            let error = error.iter().flat_map(|it| it.lines());
            notes.extend(error.map(|it| format!("    {}", palette.paint(Tint::Plain, it))));
        }
        notes.extend(status.skipped.iter().map(|it| labelled("skipped", it)));
        notes.extend(status.out_of_turn.iter().map(|it| labelled("out of turn", it)));
        if status.phase == Phase::Halted {
            notes.push(labelled(
                "next",
                "revert the change or commit a fix, and the waves go on by themselves",
            ));
        } else if let Some(wave) = status.waves.iter().find(|it| it.approval.is_some()) {
            let (name, namespace) = (&metadata.name, &metadata.namespace);
            notes.push(labelled(
                "next",
                &format!("valfold rollout approve {name} -n {namespace} --wave {}", wave.name),
            ));
        }
        lines.extend(notes.first().map(|_| String::new()));
        lines.iter().chain(&notes).map(|it| format!("{}\n", it.trim_end())).collect()
    }
}

fn altered(wave: &WaveStatus) -> u64 {
    [wave.done, wave.failed, wave.in_flight, wave.waiting].into_iter().map(u64::from).sum()
}

/// Each state has a character of its own, so the bar needs no colour, and one stack always shows.
fn bar(wave: &WaveStatus, palette: Palette) -> String {
    let parts = [
        (wave.done, "█", Tint::Green),
        (wave.failed, "✘", Tint::Red),
        (wave.in_flight, "▒", Tint::Cyan),
        (wave.waiting, "░", Tint::Faint),
    ];
    let total = altered(wave);
    if total == 0 {
        return palette.paint(Tint::Faint, &"·".repeat(BAR as usize)).into_owned();
    }
    let mut cells = parts
        .map(|(count, ..)| (u64::from(count) * u64::from(BAR) / total).max(u64::from(count > 0)));
    let sum: u64 = cells.iter().sum();
    if let Some(widest) = cells.iter_mut().max() {
        *widest = *widest + u64::from(BAR) - sum;
    }
    let paint = |((_, cell, tint), cells): ((u32, &str, Tint), u64)| {
        palette.paint(tint, &cell.repeat(cells as usize)).into_owned()
    };
    parts.into_iter().zip(cells).map(paint).collect()
}

fn words(wave: &WaveStatus, now: Option<SystemTime>) -> String {
    let counts = [(wave.failed, "failed"), (wave.in_flight, "in flight")];
    let mut words = Vec::from_iter(
        counts.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}")),
    );
    let until = wave.until.as_ref().map(|it| format!(", until {}", moment(it, now)));
    words.extend(
        (!wave.message.is_empty()).then(|| wave.message.clone() + &until.unwrap_or_default()),
    );
    match altered(wave) {
        0 => "not altered".to_owned(),
        all if all == u64::from(wave.done) => "done".to_owned(),
        _ => words.join("; "),
    }
}

fn moment(time: &str, now: Option<SystemTime>) -> String {
    let span = |seconds: u64| match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    };
    match parse_time(time).zip(now).map(|(time, now)| time.duration_since(now)) {
        Some(Ok(ahead)) => format!("{time} (in {})", span(ahead.as_secs())),
        Some(Err(behind)) => format!("{time} ({} ago)", span(behind.duration().as_secs())),
        None => time.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_the_change_each_wave_and_what_it_waits_for() {
        let waves = json!([
            {"name": "canary", "stacks": 3, "done": 2},
            {"name": "eu", "stacks": 200, "done": 100, "failed": 1, "inFlight": 19, "waiting": 80},
            {"name": "us", "stacks": 9, "waiting": 9, "message": "waits for its window", "until": "2027-01-11T08:00:00Z"},
            {"name": "others", "stacks": 1},
        ]);
        let failure = json!({"kind": "HelmRelease", "namespace": "eu", "name": "shop", "reason": "UpgradeFailed"});
        let status = json!({
            "observedGeneration": 1, "phase": "Progressing", "startedAt": "2027-01-08T16:58:30Z",
            "changes": ["main@sha1:4f2a of GitRepository/flux-system/fleet"], "waves": waves, "failures": [failure],
        });
        let metadata = json!({"name": "fleet", "namespace": "flux-system"});
        let policy =
            serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": status}))
                .unwrap();
        let shown = Shown { policy, errors: vec![Some("Helm upgrade failed\x1b[2J".into())] };
        let expected = r"RolloutPolicy/flux-system/fleet  ► rolling out
  change  main@sha1:4f2a of GitRepository/flux-system/fleet
  began   2027-01-08T16:58:30Z (1m30s ago)

  canary  ████████████████████████      2/2  done
  eu      ████████████✘▒▒░░░░░░░░░  100/200  1 failed; 19 in flight
  us      ░░░░░░░░░░░░░░░░░░░░░░░░      0/9  waits for its window, until 2027-01-11T08:00:00Z (in 2d15h)
  others  ························      0/0  not altered

  ✘ HelmRelease/eu/shop: UpgradeFailed
    Helm upgrade failed\u{1b}[2J
";
        assert_eq!(shown.draw(Palette::NONE, parse_time("2027-01-08T17:00:00Z")), expected);
    }
}
