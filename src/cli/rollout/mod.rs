//! `valfold rollout` shows and steers the rollouts of policies.

mod draw;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use serde_json::{Value as Json, json};

use super::shared::connection;
use super::streams::{self, Output};
use super::style::{self, Palette, Tint};
use super::{Error, Outcome, targets};
use crate::api::rollout::{FailedStack, Phase, RolloutPolicy, approval_annotation};
use crate::api::{Conditions, Failure, ObjectId, names};
use crate::cluster::{Detail, Raw, Resource, find_resource};
use crate::render::Limits;
use crate::workspace::live::LiveCluster;
use draw::Shown;

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold rollout status -n flux-system --watch
  valfold rollout approve fleet -n flux-system --wave prod
  valfold rollout suspend fleet -n flux-system    # a freeze")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Draw each wave, and say what it waits for. The exit status is 1 if a change is halted
    Status {
        /// The policy to show [default: all]
        policy: Option<String>,
        /// Follow the present or the next rollout, until it ends or halts
        #[arg(short, long)]
        watch: bool,
        /// The format of the report
        #[arg(short, long, value_enum, default_value = "text")]
        output: Output,
        #[command(flatten)]
        connection: connection::Args,
    },
    /// Let a wave have the changes that wait for it now, and no later one
    Approve {
        /// The wave to approve
        #[arg(long, value_name = "NAME")]
        wave: String,
        #[command(flatten)]
        target: Target,
    },
    /// Hold every change of the policy's stacks
    Suspend(Target),
    /// Let the changes go on
    Resume(Target),
}

#[derive(clap::Args)]
struct Target {
    /// The name of the RolloutPolicy
    policy: String,
    #[command(flatten)]
    connection: connection::Args,
}

pub fn run(Args { command }: Args) -> Outcome {
    match command {
        Command::Status { policy, watch, output, connection } => {
            status(&connection, policy.as_deref(), watch, output)
        }
        Command::Approve { wave, target } => approve(&target, &wave),
        Command::Suspend(target) => set_suspend(&target, true),
        Command::Resume(target) => set_suspend(&target, false),
    }
}

/// Reads the policies afresh. There is at least one.
fn read(
    live: &LiveCluster,
    namespace: &str,
    name: Option<&str>,
) -> Result<Vec<RolloutPolicy>, Error> {
    let path = Resource::known(names::ROLLOUT_POLICY).collection_path(namespace);
    let listed = live.block_on(live.api.list::<Raw>(&path, "", Detail::Whole));
    if listed.as_ref().is_err_and(|it| it.is_not_found()) {
        live.block_on(find_resource(&live.api, names::API_VERSION, names::ROLLOUT_POLICY))?;
    }
    let listed = listed.map_err(|error| error.failure("list rollout policies"))?;
    let wanted = listed.into_iter().filter(|it| name.is_none_or(|name| name == it.metadata.name));
    let policies = Vec::from_iter(wanted.map(Raw::object));
    let named = name.map(|it| format!(" named {it}")).unwrap_or_default();
    match namespace {
        _ if !policies.is_empty() => Ok(policies),
        "" => Err(Error::Message(format!("the cluster has no RolloutPolicy{named}"))),
        _ => Err(Error::Message(format!(
            "the namespace {namespace} has no RolloutPolicy{named}; pass -n"
        ))),
    }
}

impl Target {
    fn find(&self) -> Result<(LiveCluster, RolloutPolicy), Error> {
        let live = self.connection.connect(&Limits::default())?;
        let mut found = read(&live, self.connection.scope(&live), Some(&self.policy))?;
        match found.pop().filter(|_| found.is_empty()) {
            Some(policy) => Ok((live, policy)),
            None => {
                Err(Error::Message(format!("several policies are named {}; pass -n", self.policy)))
            }
        }
    }
}

fn set_suspend(target: &Target, suspend: bool) -> Outcome {
    let (live, policy) = target.find()?;
    targets::patch(&live, &policy.id(), &json!({"spec": {"suspend": suspend}}))?;
    let state = if suspend { "suspended" } else { "resumed" };
    streams::say(Tint::Green, "✔", format_args!("{} is {state}", policy.id()));
    Ok(ExitCode::SUCCESS)
}

fn approve(target: &Target, name: &str) -> Outcome {
    let (live, policy) = target.find()?;
    let asking =
        Vec::from_iter(policy.spec.waves.iter().filter(|it| it.approval).map(|it| &*it.name));
    if !asking.contains(&name) {
        let advice = match asking.is_empty() {
            true => "none of its waves does".to_owned(),
            false => format!("pass one of: {}", asking.join(", ")),
        };
        return Err(Error::Message(format!(
            "{} has no wave {name} that needs approval; {advice}",
            policy.id()
        )));
    }
    let wave = policy.status.waves.iter().find(|it| it.name == name);
    let Some((wave, approval)) = wave.and_then(|it| Some((it, it.approval.as_ref()?))) else {
        streams::say(
            Tint::Yellow,
            "note:",
            format_args!("no change waits for the approval of {name}"),
        );
        return Ok(super::status(false, true));
    };
    let patch = json!({"metadata": {"annotations": {approval_annotation(name): approval}}});
    targets::patch(&live, &policy.id(), &patch)?;
    let stacks = style::count(wave.waiting as usize, "stack");
    let changes = String::from_iter(policy.status.changes.iter().map(|it| format!("\n  {it}")));
    streams::say(Tint::Green, "✔", format_args!("approved {stacks} of the wave {name}{changes}"));
    Ok(ExitCode::SUCCESS)
}

fn status(
    connection: &connection::Args,
    name: Option<&str>,
    watch: bool,
    output: Output,
) -> Outcome {
    let live = connection.connect(&Limits::default())?;
    let redraws = watch && output == Output::Text && std::io::stdout().is_terminal();
    let (mut last, mut has_begun) = (String::new(), false);
    loop {
        let show = |policy: RolloutPolicy| {
            let errors = policy.status.failures.iter().map(|it| error_of(&live, it).ok().flatten());
            Shown { errors: errors.collect(), policy }
        };
        let shown =
            Vec::from_iter(read(&live, connection.scope(&live), name)?.into_iter().map(show));
        let text = match output {
            Output::Json => format!(
                "{:#}\n",
                json!({"policies": Vec::from_iter(shown.iter().map(Shown::to_json))})
            ),
            // A countdown would fill a log with frames.
            Output::Text => {
                let now = (redraws || !watch).then(SystemTime::now);
                Vec::from_iter(shown.iter().map(|it| it.draw(Palette::stdout(), now))).join("\n")
            }
        };
        if text != last {
            let between = match redraws {
                true => "\x1b[H\x1b[2J",
                false if last.is_empty() => "",
                false => "\n",
            };
            streams::print(&format!("{between}{text}"))?;
            last = text;
        }
        let phase = shown.iter().map(|it| it.policy.status.phase).max().unwrap_or_default();
        if !watch || phase == Phase::Halted || (has_begun && phase == Phase::Idle) {
            return Ok(super::status(false, phase == Phase::Halted));
        }
        has_begun = phase != Phase::Idle;
        std::thread::sleep(POLL);
    }
}

/// Reads a failure's message from the object itself, so that it shows only to who may read that.
fn error_of(live: &LiveCluster, failed: &FailedStack) -> Result<Option<String>, Failure> {
    let id = ObjectId::new(&failed.kind, &failed.namespace, &failed.name);
    let path = Resource::known(&id.kind).path(&id.namespace, &id.name);
    let found = live.block_on(live.api.get::<Json>(&path, Detail::Whole));
    let mut object =
        found.map_err(|error| error.failure(format_args!("read {id}")))?.unwrap_or_default();
    let conditions = object.pointer_mut("/status/conditions").map(Json::take).unwrap_or_default();
    let conditions: Conditions = serde_json::from_value(conditions).unwrap_or_default();
    // After a rollback, Ready tells of that, and the others still of what went wrong.
    let kinds = ["Released", "TestSuccess", names::READY, "Progressing"];
    let failure = kinds.into_iter().filter_map(|it| conditions.get(it)).find(|it| it.is_false());
    Ok(failure.map(|it| it.message.clone()))
}
