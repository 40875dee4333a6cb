//! A cluster's Flux sources become trees, from the checkouts that stand in for them.

use std::sync::Arc;

use super::tree::Tree;
use super::{Cluster, Repository, absent, field, generator, invalid, items, text};
use crate::api::{Failure, ObjectId, names};
use crate::values::Node;
use crate::workspace::local::Checkout;
use crate::workspace::local::artifact::Artifact;

pub const EXTERNAL: &str = "ExternalArtifact";
/// Sources are made of one another through `include` and ArtifactGenerators.
const DEEPEST: usize = 8;

/// All spellings of one repository's URL give the same address.
pub fn address(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let rest = after_user(rest).to_lowercase();
    let (host, path) = rest.split_once([':', '/']).unwrap_or((&rest, ""));
    let after_port = path.split_once('/').filter(|(port, _)| port.parse::<u16>().is_ok());
    let has_port = url.contains("://") && rest[host.len()..].starts_with(':');
    let path = after_port.filter(|_| has_port).map_or(path, |(_, path)| path);
    format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git"))
}

/// A URL may hold a password.
pub fn without_user(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    format!("{scheme}://{}", after_user(rest))
}

/// An `@` after the first slash is part of the path, unless no host comes before that slash.
fn after_user(address: &str) -> &str {
    let authority = address.split('/').next().unwrap_or(address);
    let is_host = authority
        .parse::<http::uri::Authority>()
        .is_ok_and(|it| it.port().is_some() || authority.ends_with(it.host()));
    let searched = if is_host { authority } else { address };
    &address[searched.rfind('@').map_or(0, |at| at + 1)..]
}

/// This is the object that a `sourceRef`, or the like, names from the namespace `home`.
pub fn referred(reference: &Node, home: &str) -> ObjectId {
    let namespace = Some(text(reference, "namespace")).filter(|name| !name.is_empty());
    ObjectId::new(text(reference, "kind"), namespace.unwrap_or(home), text(reference, "name"))
}

/// A GitRepository takes files from these others.
pub fn includes(id: &ObjectId, source: &Node) -> impl Iterator<Item = ObjectId> {
    items(source, "spec.include").iter().map(|it| id.sibling(text(it, "repository.name")))
}

/// The result is `None` for a repository's usual main branch.
fn revision(source: Option<&Node>) -> Option<&str> {
    let reference = field(source?, "spec.ref")?;
    let name = super::chart::REFERENCES.iter().find_map(|key| field(reference, key)?.as_str())?;
    Some(name.trim_start_matches("refs/heads/")).filter(|name| !["main", "master"].contains(name))
}

impl Repository {
    /// The tree has the first checkout's files, less those that its ignore files name.
    pub(super) fn whole_tree(&self, id: &ObjectId) -> Result<Arc<Tree>, Failure> {
        let (checkout, _) = self.checkouts.first().ok_or_else(|| absent("pass --repo"))?;
        self.tree_of(checkout, id, &serde_json::Value::Null, Vec::new())
    }

    fn tree_of(
        &self,
        checkout: &Arc<Checkout>,
        id: &ObjectId,
        spec: &serde_json::Value,
        included: Vec<(ObjectId, Result<Arc<Tree>, Failure>)>,
    ) -> Result<Arc<Tree>, Failure> {
        let shaping = ["ignore", "include", "sparseCheckout", "recurseSubmodules", "layerSelector"];
        let shaping = (shaping.map(|key| spec[key].to_string()), spec.is_null());
        let others = Vec::from_iter(included.iter().map(|(_, it)| it.as_ref().map(Arc::as_ptr)));
        let key = format!("{:p} {} {shaping:?} {others:?}", *checkout, id.kind);
        self.trees.get(&key, || {
            let include = |other: &ObjectId| match included.iter().find(|(id, _)| id == other) {
                Some((_, tree)) => tree.clone()?.artifact.to_tree(),
                None => Err(absent(format!("{other} has no checkout"))),
            };
            let limits = &self.options().engine.limits;
            Tree::of_artifact(Artifact::build(checkout, id, spec, limits, include)?).map(Arc::new)
        })
    }
}

impl Cluster<'_> {
    pub(super) fn tree(&self, id: &ObjectId) -> Result<Arc<Tree>, Failure> {
        self.trees.get(id, || self.tree_within(id, 0))
    }

    fn tree_within(&self, id: &ObjectId, depth: usize) -> Result<Arc<Tree>, Failure> {
        if depth > DEEPEST {
            return Err(invalid(format!("{id} is made of itself; remove one of the references")));
        }
        let object = self.object(id).map(|object| &object.node);
        let Some(checkout) = self.checkout(id, object) else {
            let url = object.map(|it| text(it, "spec.url")).filter(|url| !url.is_empty());
            let missing = match url {
                Some(url) => format!(
                    "{id} is {}{}; pass a checkout of it with --repo or --source",
                    address(url),
                    revision(object).map(|name| format!(" at {name}")).unwrap_or_default()
                ),
                None => format!("{id} is not in Git; pass --source {}=DIR", id.name),
            };
            return self.generated(id, depth).unwrap_or_else(|| Err(absent(missing)));
        };
        let spec = object.and_then(|it| it.get("spec")).map(Node::to_json).unwrap_or_default();
        let included = object.into_iter().flat_map(|it| includes(id, it));
        let included = included.map(|other| (other.clone(), self.tree_within(&other, depth + 1)));
        self.repository.tree_of(checkout, id, &spec, included.collect())
    }

    /// A name counts for more than a URL. The first checkout is what the root syncs, so it cannot
    /// stand in for another branch or tag of its repository.
    fn checkout(&self, id: &ObjectId, object: Option<&Node>) -> Option<&Arc<Checkout>> {
        let Repository { stand_ins, checkouts, .. } = self.repository;
        let url = |source: &Node| field(source, "spec.url")?.as_str().map(address);
        let (own, synced_id) = (object.and_then(url), self.synced_source());
        let synced = self.object(&synced_id).map(|it| &it.node);
        let has_remote = |urls: &[String]| own.as_ref().is_some_and(|own| urls.contains(own));
        let ((first, urls), further) = checkouts.split_first()?;
        let is_synced = [&synced_id, &self.root.source].contains(&id)
            || (has_remote(urls) || own.is_some() && own == synced.and_then(url))
                && revision(object) == revision(synced);
        let by_url = further.iter().find(|(_, urls)| has_remote(urls)).map(|(it, _)| it);
        Checkout::best_fit(stand_ins, id).or(is_synced.then_some(first)).or(by_url)
    }

    /// The result is `None` if no ArtifactGenerator makes this source.
    fn generated(&self, id: &ObjectId, depth: usize) -> Option<Result<Arc<Tree>, Failure>> {
        self.of_kind(names::ARTIFACT_GENERATOR).filter(|_| id.kind == EXTERNAL).find_map(
            |generator| {
                let source = |alias: &str| {
                    let mut sources = items(&generator.node, "spec.sources").iter();
                    let source = sources.find(|it| text(it, "alias") == alias);
                    let source =
                        source.ok_or_else(|| invalid(format!("no source is named {alias}")))?;
                    self.tree_within(&referred(source, &generator.id.namespace), depth + 1)
                };
                let copies = generator::copies(generator, id, &source).transpose()?;
                let tree = copies.and_then(|copies| {
                    let trees = Vec::from_iter(copies.iter().map(|copy| Arc::as_ptr(&copy.source)));
                    let key = format!("{trees:?} {id} {}", generator.node.to_json());
                    self.repository.trees.get(&key, || generator::run(&copies).map(Arc::new))
                });
                Some(tree.map_err(|failure| failure.at(&generator.id)))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn all_spellings_of_a_url_have_one_address() {
        for url in [
            "https://GitHub.com/acme/fleet",
            "https://user:token@github.com/acme/fleet.git/",
            "https://user:to@ken@github.com/acme/fleet",
            "https://user:to/ken@github.com/acme/fleet",
            "ssh://git@github.com:22/acme/fleet.git",
            "git@github.com:acme/fleet.git",
        ] {
            assert_eq!(super::address(url), "github.com/acme/fleet", "{url}");
        }
    }

    #[test]
    fn an_at_sign_in_the_path_stays() {
        let shown = super::without_user("https://user:token@example.com:8443/@team/charts");
        assert_eq!(shown, "https://example.com:8443/@team/charts");
    }
}
