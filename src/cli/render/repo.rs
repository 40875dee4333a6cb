//! `valfold render --repo` prints what each HelmRelease gets, or a plain repository that gives the same.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::{Args, Output, Secrets, write, yaml};
use crate::api::{Format, ObjectId, flux};
use crate::cli::repo::ReleaseRef;
use crate::cli::{Error, Outcome, status, streams};
use crate::values::{Node, Value};
use crate::workspace::repo::Release;

/// No namespace can have a name with an underscore.
const SYNC_FILE: &str = "flux_sync.yaml";

/// A document is one file of the output.
struct Document {
    bytes: Vec<u8>,
    is_private: bool,
    /// A file of a chart goes only into a directory.
    is_printed: bool,
}

type Documents = Vec<(PathBuf, Document)>;

pub fn run(args: &Args) -> Outcome {
    let repository = args.repo.open(&args.inputs)?;
    let work = |reference: &ReleaseRef, release: &Release| args.documents(reference, release);
    args.repo.with_releases(&repository, false, work, |results, has_failures| {
        if results.len() > 1 && args.out_dir.is_none() && args.output != Output::Manifest {
            let advice = "pick one with --cluster and --helmrelease, or use --out-dir";
            return Err(Error::Message(format!("there are {} releases; {advice}", results.len())));
        }
        let documents =
            BTreeMap::from_iter(results.into_iter().flat_map(|(_, documents)| documents));
        if let Some(directory) = &args.out_dir {
            for (path, Document { bytes, is_private, .. }) in &documents {
                let path = directory.join(path);
                write(&path, bytes, *is_private).map_err(Error::io("write", path.display()))?;
            }
        } else if !has_failures {
            let printed = documents.values().filter(|document| document.is_printed);
            let texts = Vec::from_iter(printed.map(|it| String::from_utf8_lossy(&it.bytes)));
            streams::print(&texts.join("---\n"))?;
        }
        Ok(status(has_failures, false))
    })
}

impl Args {
    fn documents(&self, reference: &ReleaseRef, release: &Release) -> Result<Documents, Error> {
        let (cluster, id) = (reference.cluster(), reference.id);
        let secrets = self.secrets.or((self.output == Output::Manifest).then_some(Secrets::Mask));
        let format = if self.output == Output::Json { Format::Json } else { Format::Yaml };
        let document = |node: &Node| {
            let shown = match secrets {
                None if node.has_secret() => {
                    let message = "it has secret values; pass --secrets show or --secrets mask";
                    return Err(Error::Message(message.into()));
                }
                Some(Secrets::Show) => node.clone(),
                _ => node.masked(),
            };
            // A Secret's variable that is shown cannot be told from other text.
            let is_private = secrets == Some(Secrets::Show);
            let bytes = streams::emit(&shown, format)?.into();
            Ok(Document { bytes, is_private, is_printed: true })
        };
        let file = |id: &ObjectId, name: String| inside(&[cluster, &id.namespace, &name]);
        let path = file(id, self.file_name(id))?;
        if self.output != Output::Manifest {
            return Ok(vec![(path, document(&release.values)?)]);
        }
        let mut documents = vec![(path, document(&with_values_inline(release))?)];
        for (id, source) in &release.chart.sources {
            documents.push((file(id, format!("{}_{}.yaml", id.kind, id.name))?, document(source)?));
        }
        let unprinted = |bytes| Document { bytes, is_private: false, is_printed: false };
        let chart = release.chart.files.iter();
        documents.extend(chart.map(|(path, file)| (path.into(), unprinted(file.bytes.to_vec()))));
        documents.push((inside(&[cluster, SYNC_FILE])?, unprinted(sync(cluster)?.into())));
        Ok(documents)
    }
}

/// Names come from the repository, and must not lead out of the directory.
fn inside(names: &[&str]) -> Result<PathBuf, Error> {
    let is_plain = |name: &str| {
        matches!(Vec::from_iter(Path::new(name).components())[..], [Component::Normal(_)])
    };
    match names.iter().find(|name| !is_plain(name)) {
        Some(name) => Err(Error::Message(format!("{name:?} cannot be a file's name; rename it"))),
        None => Ok(names.iter().collect()),
    }
}

fn with_values_inline(release: &Release) -> Node {
    let mut object = release.object.clone();
    if let Value::Map(map) = &mut object.value {
        let map = Arc::make_mut(map);
        map.remove("sops");
        if let Some(Value::Map(spec)) = map.get_mut("spec").map(|spec| &mut spec.value) {
            let spec = Arc::make_mut(spec);
            spec.remove("valuesFrom");
            spec.insert("values".into(), release.values.clone());
        }
    }
    object
}

/// This Kustomization applies the cluster's directory, as the root of a Flux repository does.
fn sync(cluster: &str) -> Result<String, Error> {
    Ok(yaml(&json!({
        "apiVersion": flux::KUSTOMIZE_API_VERSION,
        "kind": "Kustomization",
        "metadata": {"name": "flux-system", "namespace": "flux-system"},
        "spec": {
            "interval": "1h",
            "path": format!("./{cluster}"),
            "prune": true,
            "sourceRef": {"kind": "GitRepository", "name": "flux-system"},
        },
    }))?)
}
