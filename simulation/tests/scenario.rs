//! What is played: a layout of Flux's objects, and the commits to one repository.

use fastrand::Rng;

/// It has a release's two keys, a key that all releases share, and a password. 0 is absent.
pub type Values = [u8; 4];
pub const SHARED: usize = 2;
pub const PASSWORD: usize = 3;
/// An upgrade fails with this shared value.
pub const BROKEN: u8 = u8::MAX;

pub fn merge(layers: impl IntoIterator<Item = Values>) -> Values {
    let over = |low: Values, top: Values| {
        std::array::from_fn(|at| [top[at], low[at]][usize::from(top[at] == 0)])
    };
    layers.into_iter().fold(Values::default(), over)
}

/// How a source gets the repository's commits. The first source is the only `Git`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    Git,
    /// It names the same repository by another URL.
    Twin,
    /// It includes the first, so that its digest changes and its revision need not.
    Including,
    /// An ArtifactGenerator cuts what its readers need from the first.
    Cut,
}

#[derive(Debug, Clone, Default)]
pub struct Kustomization {
    pub source: usize,
    pub parent: Option<usize>,
    pub depends_on: Option<usize>,
    pub wait: bool,
    pub health_checks: Vec<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Stack {
    pub source: usize,
    pub applier: usize,
    /// This Kustomization applies the ConfigMap or Secret that the stack reads.
    pub object_applier: usize,
    /// Its file's name comes from its Kustomization's `postBuild`.
    pub is_substituted: bool,
    /// It reads the file with the shared key, and the Secret that is rotated by hand.
    pub reads_common: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Chart {
    /// The release names the version.
    #[default]
    Inline,
    /// The release's Kustomization applies an OCIRepository with a tag.
    Tagged,
    /// A HelmChart is built from the first source.
    InRepository,
}

#[derive(Debug, Clone, Default)]
pub struct Release {
    pub applier: usize,
    pub stacks: Vec<usize>,
    pub chart: Chart,
    pub depends_on: Option<usize>,
}

/// Where a key is written. The numbers are stacks.
#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub enum Place {
    Release,
    File(usize),
    Stack(usize),
    Object(usize),
}

#[derive(Debug, Clone, Default)]
pub struct Commit {
    /// Each release has two keys.
    pub keys: Vec<[(Place, u8); 2]>,
    pub charts: Vec<u8>,
    /// This is the name of each stack's file, which is optional.
    pub names: Vec<u8>,
    pub shared: u8,
    /// This Kustomization cannot build, because of another app's manifest.
    pub broken: Option<usize>,
    /// This is the including repository's own revision.
    pub outer: u8,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Object {
    Release(usize),
    Tag(usize),
    Stack(usize),
    Input(usize),
    Child(usize),
}

#[derive(Debug, Clone, Default)]
pub struct Scenario {
    pub sources: Vec<Source>,
    pub kustomizations: Vec<Kustomization>,
    pub stacks: Vec<Stack>,
    pub releases: Vec<Release>,
    /// The first is deployed when the run begins.
    pub commits: Vec<Commit>,
    pub crashes: usize,
    pub rotates: bool,
}

impl Scenario {
    /// Gives the first commit, which has all keys in files.
    pub fn begin(mut self) -> Self {
        let file = |it: &Release| Place::File(it.stacks[it.stacks.len() - 1]);
        self.commits = vec![Commit {
            keys: self.releases.iter().map(|it| [(file(it), 1); 2]).collect(),
            charts: vec![1; self.releases.len()],
            names: vec![1; self.stacks.len()],
            shared: 1,
            ..Commit::default()
        }];
        self
    }

    pub fn commit(mut self, edit: impl FnOnce(&mut Commit)) -> Self {
        let mut next = self.commits[self.commits.len() - 1].clone();
        edit(&mut next);
        self.commits.push(next);
        self
    }

    pub fn random(rng: &mut Rng) -> Self {
        let mut scenario = Self::random_layout(rng).begin();
        let own: Vec<Vec<_>> = (scenario.releases.iter())
            .map(|it| {
                it.stacks.iter().copied().filter(|at| scenario.readers(*at).count() == 1).collect()
            })
            .collect();
        let kustomizations = scenario.kustomizations.len();
        let edit = |rng: &mut Rng, it: &mut Commit, number: u8| {
            let (release, key) = (rng.usize(..own.len()), rng.usize(..2));
            let stack = own[release][rng.usize(..own[release].len())];
            let places =
                [Place::Release, Place::File(stack), Place::Stack(stack), Place::Object(stack)];
            match rng.u8(..32) {
                0..9 => it.keys[release][key].1 = number,
                9..18 => it.keys[release][key].0 = places[rng.usize(..4)],
                18..22 => it.charts[release] = number,
                22..25 => it.names[stack] = number,
                25..28 => it.shared = number,
                28 => it.shared = BROKEN,
                29 => it.broken = Some(rng.usize(..kustomizations)),
                _ => it.outer = number,
            }
        };
        for _ in 0..4 {
            let mut first = scenario.commits[0].clone();
            edit(rng, &mut first, 1);
            scenario.commits[0].keys = first.keys;
        }
        for number in 2..rng.u8(3..6) {
            scenario = scenario.commit(|it| {
                it.broken = None;
                it.shared = if it.shared == BROKEN { number } else { it.shared };
                (0..rng.u8(1..4)).for_each(|_| edit(rng, it, number));
            });
        }
        Self { crashes: [0, 0, 0, 1, 2][rng.usize(..5)], rotates: rng.u8(..3) == 0, ..scenario }
    }

    /// Whatever waits has a higher number than what it waits for, so that plain Flux would not deadlock.
    fn random_layout(rng: &mut Rng) -> Self {
        let mut sources = vec![Source::Git];
        sources.extend(
            [Source::Twin, Source::Including, Source::Cut].into_iter().filter(|_| rng.u8(..4) == 0),
        );
        let count = [1, 2, 2, 3, 3, 6][rng.usize(..6)];
        let is_nested = rng.u8(..3) == 0;
        let kustomization = |at: usize| {
            let first = usize::from(is_nested);
            Kustomization {
                source: rng.usize(..sources.len()),
                parent: (is_nested && at > 0).then_some(0),
                depends_on: (at > first && rng.u8(..3) == 0).then(|| rng.usize(first..at)),
                wait: rng.u8(..3) == 0,
                health_checks: Vec::new(),
            }
        };
        let mut kustomizations: Vec<_> = (0..count).map(kustomization).collect();
        let mut appliers: Vec<_> =
            (0..rng.usize(1..=count.max(2))).map(|_| rng.usize(..count)).collect();
        appliers.sort();
        let (mut stacks, mut releases) = (Vec::new(), Vec::new());
        let has_shared_stack = appliers.len() > 1 && rng.u8(..4) == 0;
        let mut add_stack = |rng: &mut Rng, home: usize, reads_common| {
            let [applier, object_applier] =
                [(); 2].map(|()| if rng.u8(..3) == 0 { rng.usize(..count) } else { home });
            let is_substituted = is_nested && applier > 0 && rng.bool();
            let source = rng.usize(..sources.len());
            stacks.push(Stack { source, applier, object_applier, is_substituted, reads_common });
            stacks.len() - 1
        };
        let shared = has_shared_stack.then(|| add_stack(rng, appliers[0], true));
        for (at, applier) in appliers.iter().copied().enumerate() {
            let mut stacks = Vec::from_iter(shared);
            stacks.push(add_stack(rng, applier, shared.is_none()));
            stacks.extend((rng.u8(..4) == 0).then(|| add_stack(rng, applier, false)));
            let charts =
                [Chart::Inline, Chart::Inline, Chart::Inline, Chart::Tagged, Chart::InRepository];
            let depends_on = (at > 0 && rng.u8(..4) == 0).then(|| rng.usize(..at));
            releases.push(Release { applier, stacks, chart: charts[rng.usize(..5)], depends_on });
            if rng.u8(..4) == 0 {
                let checker = if rng.u8(..4) == 0 { rng.usize(applier..count) } else { applier };
                kustomizations[checker].health_checks.push(at);
            }
        }
        Self { sources, kustomizations, stacks, releases, ..Self::default() }
    }

    pub fn readers(&self, stack: usize) -> impl Iterator<Item = usize> {
        (0..self.releases.len()).filter(move |at| self.releases[*at].stacks.contains(&stack))
    }

    pub fn objects(&self, applier: usize) -> Vec<Object> {
        let mut objects = Vec::new();
        for (at, it) in self.releases.iter().enumerate().filter(|(_, it)| it.applier == applier) {
            objects.push(Object::Release(at));
            objects.extend((it.chart == Chart::Tagged).then_some(Object::Tag(at)));
        }
        for (at, it) in self.stacks.iter().enumerate() {
            objects.extend((it.applier == applier).then_some(Object::Stack(at)));
            objects.extend((it.object_applier == applier).then_some(Object::Input(at)));
        }
        let children =
            self.kustomizations.iter().enumerate().filter(|(_, it)| it.parent == Some(applier));
        objects.extend(children.map(|(at, _)| Object::Child(at)));
        objects
    }

    pub fn checks(&self, checker: usize, release: usize) -> bool {
        match &self.kustomizations[checker] {
            Kustomization { wait: true, .. } => self.releases[release].applier == checker,
            Kustomization { health_checks, .. } => health_checks.contains(&release),
        }
    }

    /// Gives what a Kustomization depends on, however indirectly.
    pub fn dependencies(&self, of: usize) -> impl Iterator<Item = usize> {
        let next = |at: &usize| self.kustomizations[*at].depends_on;
        std::iter::successors(next(&of), next)
    }

    /// Gives the values that a commit has at a stack's place.
    pub fn layer(&self, commit: usize, place: Place) -> Values {
        let (commit, mut values) = (&self.commits[commit], Values::default());
        for (at, (_, value)) in
            commit.keys.iter().flat_map(|it| it.iter().enumerate()).filter(|(_, it)| it.0 == place)
        {
            values[at] = *value;
        }
        values
    }

    /// Gives a release's chart version and inline values.
    pub fn release_spec(&self, commit: usize, release: usize) -> (u8, Values) {
        let commit = &self.commits[commit];
        let [one, two] = commit.keys[release]
            .map(|(place, value)| if place == Place::Release { value } else { 0 });
        let is_inline = self.releases[release].chart == Chart::Inline;
        (if is_inline { commit.charts[release] } else { 0 }, [one, two, 0, 0])
    }

    /// Gives the variables of a Kustomization's `postBuild`.
    pub fn variables(&self, commit: usize, applier: usize) -> Vec<u8> {
        let named = self.stacks.iter().zip(&self.commits[commit].names);
        named
            .filter(|(it, _)| it.is_substituted && it.applier == applier)
            .map(|(_, name)| *name)
            .collect()
    }

    /// Gives the values that plain Flux would deploy.
    pub fn values(&self, commit: usize, release: usize) -> Values {
        let Commit { keys, shared, .. } = &self.commits[commit];
        [keys[release][0].1, keys[release][1].1, *shared, 0]
    }

    /// Gives the files that the readers of a cut need.
    pub fn cut(&self, commit: usize, source: usize) -> impl std::hash::Hash {
        let (at, mut files) = (&self.commits[commit], Vec::new());
        for (index, stack) in self.stacks.iter().enumerate().filter(|(_, it)| it.source == source) {
            files.extend(self.layer(commit, Place::File(index)));
            files.extend([at.names[index], if stack.reads_common { at.shared } else { 0 }]);
        }
        for applier in
            (0..self.kustomizations.len()).filter(|it| self.kustomizations[*it].source == source)
        {
            files.push(u8::from(at.broken == Some(applier)));
            for object in self.objects(applier) {
                match object {
                    Object::Release(it) => {
                        let (chart, values) = self.release_spec(commit, it);
                        files.extend(values.into_iter().chain([chart]));
                    }
                    Object::Tag(it) => files.push(at.charts[it]),
                    Object::Stack(it) => {
                        files.extend(self.layer(commit, Place::Stack(it)));
                        files.extend((!self.stacks[it].is_substituted).then_some(at.names[it]));
                    }
                    Object::Input(it) => files.extend(self.layer(commit, Place::Object(it))),
                    Object::Child(it) => files.extend(self.variables(commit, it)),
                }
            }
        }
        files
    }
}
