//! `valfold render` prints the bytes that the controller would publish.

mod repo;

use std::borrow::Cow;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Error, Outcome, manifests, status, streams};
use crate::api::{Failure, Format, ObjectId, ValueStack, names};
use crate::plan;
use crate::render::{self, Rendered};
use crate::values::{Limits, Node};
use crate::workspace::local::Local;

/// A file that holds secret values gets this mode.
const PRIVATE: u32 = 0o600;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  valfold render --repo . --out-dir out    # what each HelmRelease of each cluster gets
  valfold render manifests/ --source platform=../platform --stack podinfo
  kustomize build clusters/eu-1 | valfold render - --source fleet=. --out-dir out
  valfold render -n apps --stack podinfo --secrets mask    # from the cluster")]
pub struct Args {
    /// Write DIR/<namespace>/<stack>.yaml for every stack; with --repo,
    /// DIR/<cluster>/<namespace>/<release>.yaml
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// What to print
    #[arg(short, long, value_enum, default_value = "values")]
    output: Output,
    /// What to do with secret values. Without this, a stack that has any is refused
    #[arg(long, value_enum)]
    secrets: Option<Secrets>,
    #[command(flatten)]
    repo: super::repo::Args,
    #[command(flatten)]
    inputs: manifests::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    /// The bytes under the output's key
    Values,
    /// The values as YAML, whatever the stack's format
    Yaml,
    /// The values as JSON, whatever the stack's format
    Json,
    /// The Secret or ConfigMap, after the objects that sets make. With --repo, the releases with
    /// their values inline, and the sources of their charts
    Manifest,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Secrets {
    /// Print them
    Show,
    /// Print *** for each
    Mask,
}

pub fn run(mut args: Args) -> Outcome {
    args.inputs.shows_secrets = args.secrets == Some(Secrets::Show);
    if args.repo.is_given()? {
        return repo::run(&args);
    }
    args.inputs.with_stacks(|session, local| {
        let prints_all = args.inputs.stack.is_none() && args.out_dir.is_none();
        let made =
            if prints_all && args.output == Output::Manifest { local.generated() } else { &[] };
        let ids = match local.stack_ids().next() {
            None if !made.is_empty() => Vec::new(),
            _ => session.pick(local.stack_ids())?,
        };
        let made = made.iter().map(|made| yaml(&made.object)).collect::<Result<_, _>>()?;
        args.deliver(made, local, &ids)
    })
}

impl Args {
    /// Standard output gets all stacks or none. A directory gets those that succeed.
    /// What sets have `made` is printed before them.
    fn deliver(&self, made: Vec<String>, local: &Local, ids: &[ObjectId]) -> Outcome {
        if ids.iter().all(|id| id.kind == names::VALUE_STACK)
            && ids.len() > 1
            && self.out_dir.is_none()
            && self.output != Output::Manifest
        {
            return Err(Error::Message(format!(
                "there are {} stacks ({}); pick one with --stack, or use --out-dir or -o manifest",
                ids.len(),
                manifests::list(ids)
            )));
        }
        let (texts, has_failures) = manifests::for_each(local, ids, |id| {
            let (stack, rendered) = (local.stack(id)?, local.render(id)?);
            let text = self.text(&stack, &rendered)?;
            let Some(directory) = &self.out_dir else { return Ok(text) };
            let is_private = rendered.secret && self.secrets == Some(Secrets::Show);
            let path = directory.join(&id.namespace).join(self.file_name(id));
            write(&path, text.as_bytes(), is_private)
                .map_err(Error::io("write", path.display()))?;
            Ok(String::new())
        });
        if !has_failures && self.out_dir.is_none() {
            streams::print(&[made, texts].concat().join("---\n"))?;
        }
        Ok(status(has_failures, false))
    }

    fn file_name(&self, id: &ObjectId) -> String {
        format!("{}.{}", id.name, if self.output == Output::Json { "json" } else { "yaml" })
    }

    fn text(&self, stack: &ValueStack, rendered: &Rendered) -> Result<String, Error> {
        let rendered = match (rendered.secret, self.secrets) {
            (false, _) | (true, Some(Secrets::Show)) => Cow::Borrowed(rendered),
            (true, Some(Secrets::Mask)) => Cow::Owned(masked(stack, rendered)?),
            (true, None) => {
                let message = "the stack has secret values; pass --secrets show or --secrets mask";
                return Err(Error::Message(message.into()));
            }
        };
        Ok(match self.output {
            Output::Values => rendered.text.clone(),
            Output::Yaml => streams::emit(&rendered.values, Format::Yaml)?,
            Output::Json => streams::emit(&rendered.values, Format::Json)?,
            Output::Manifest => yaml(&plan::output::manifest(stack, &rendered))?,
        })
    }
}

fn yaml(object: &serde_json::Value) -> Result<String, Failure> {
    streams::emit(&Node::from_json(object, Arc::default(), false, Limits::default())?, Format::Yaml)
}

/// The digest too is of the masked text, since a hash over a secret can be guessed at.
fn masked(stack: &ValueStack, rendered: &Rendered) -> Result<Rendered, Failure> {
    let values = rendered.values.masked();
    let text = streams::emit(&values, stack.spec.output.format)?;
    Ok(Rendered { digest: render::digest(text.as_bytes()), text, values, ..rendered.clone() })
}

fn write(path: &Path, bytes: &[u8], is_private: bool) -> std::io::Result<()> {
    // Rewriting every file would add half to the time of a second run.
    if !is_private
        && fs::metadata(path).is_ok_and(|it| it.len() == bytes.len() as u64)
        && fs::read(path).is_ok_and(|held| held == bytes)
    {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = fs::File::options();
    options.write(true).create(true).truncate(true);
    if is_private {
        options.mode(PRIVATE);
    }
    let mut file = options.open(path)?;
    if is_private {
        // The file may have been there already.
        file.set_permissions(fs::Permissions::from_mode(PRIVATE))?;
    }
    file.write_all(bytes)
}
