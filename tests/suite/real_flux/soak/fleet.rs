//! A random fleet and random commits to it, written with stacks and as its twin with inline values.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::harness::flux::LAST_CHART;
use crate::harness::*;

/// `web` may depend on `db`. Each is in the folder of its name.
pub const RELEASES: [&str; 2] = ["db", "web"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chart {
    VersionInRelease,
    OciTag,
    InRepository,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Health {
    Unchecked,
    Wait,
    Checks,
}

/// Where a key is written. The twin has them all in `spec.values`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    File,
    OptionalFile,
    ConfigMap,
    Secret,
    Stack,
    Release,
}

const PLACES: [Place; 6] = [
    Place::File,
    Place::OptionalFile,
    Place::ConfigMap,
    Place::Secret,
    Place::Stack,
    Place::Release,
];

/// What no commit changes.
#[derive(Debug)]
pub struct Shape {
    pub chart: Chart,
    /// A parent applies the Kustomizations, and gives them a variable.
    parent: Option<Health>,
    health: [Health; 2],
    /// The Kustomizations read ExternalArtifacts.
    is_cut: bool,
    /// These have a Kustomization of their own.
    stacks_apart: bool,
    objects_apart: bool,
    /// The Kustomizations of the releases depend on those.
    waits_for_inputs: bool,
    kustomization_depends: bool,
    release_depends: bool,
}

struct App {
    version: usize,
    /// The name of its optional file.
    file: usize,
    keys: BTreeMap<&'static str, (Place, usize)>,
}

pub struct Fleet {
    pub shape: Shape,
    apps: [App; 2],
    zone: usize,
    others: usize,
    /// Each edit takes the next number, so that no value comes twice.
    serial: usize,
}

impl Fleet {
    pub fn random(rng: &mut Rng, chart: Chart) -> Self {
        let mut health = || rng.choice([Health::Unchecked, Health::Wait, Health::Checks]).unwrap();
        let (parent, health) = (health(), [health(), health()]);
        let shape = Shape {
            chart,
            parent: rng.bool().then_some(parent),
            health,
            is_cut: rng.u8(..4) == 0,
            stacks_apart: rng.u8(..3) == 0,
            objects_apart: rng.u8(..3) == 0,
            waits_for_inputs: rng.bool(),
            kustomization_depends: rng.bool(),
            release_depends: rng.bool(),
        };
        let apps = RELEASES.map(|_| {
            let keys = ["a", "b", "c", "d"].map(|key| (key, (rng.choice(PLACES).unwrap(), 0)));
            App { version: 1, file: 0, keys: keys.into() }
        });
        Self { shape, apps, zone: 0, others: 0, serial: 0 }
    }

    /// Makes one edit, and says which.
    pub fn edit(&mut self, rng: &mut Rng) -> String {
        self.serial += 1;
        let index = rng.usize(..RELEASES.len());
        let (name, app) = (RELEASES[index], &mut self.apps[index]);
        let (key, (place, value)) = app.keys.iter_mut().nth(rng.usize(..4)).unwrap();
        match rng.u8(..10) {
            0..=2 if app.version < LAST_CHART => {
                app.version += 1;
                // A new chart mostly comes with new values.
                let with_values = rng.u8(..4) > 0;
                *value = if with_values { self.serial } else { *value };
                format!("{name}: chart {}, {key}={value} in {place:?}", app.version)
            }
            3 | 4 => {
                let from = std::mem::replace(place, rng.choice(PLACES).unwrap());
                format!("{name}: move {key} from {from:?} to {place:?}")
            }
            5 => {
                app.file = self.serial;
                format!("{name}: rename the optional file")
            }
            6 if self.shape.parent.is_some() => {
                self.zone = self.serial;
                format!("the parent's zone={}", self.zone)
            }
            7 => {
                self.others = self.serial;
                "other objects".into()
            }
            _ => {
                *value = self.serial;
                format!("{name}: {key}={value} in {place:?}")
            }
        }
    }

    /// The Helm revision that each release should end on.
    pub fn revisions(&self) -> [Value; 2] {
        self.apps.each_ref().map(|app| {
            let mut values = app.values(&PLACES);
            if self.shape.parent.is_some() {
                values["zone"] = format!("zone-{}", self.zone).into();
            }
            json!([app.version(), values])
        })
    }

    /// Every entry of the [`flux::Layout`].
    pub fn entries(&self, is_twin: bool) -> Value {
        let mut entries = json!({});
        let shape = &self.shape;
        for (name, app) in RELEASES.iter().zip(&self.apps) {
            let mut release = self.add_chart(&mut entries, name, app);
            let mut inline = app.values(if is_twin { &PLACES } else { &[Place::Stack] });
            if shape.parent.is_some() {
                inline["zone"] = "${ZONE}".into();
            }
            if is_twin {
                (release["values"], release["valuesFrom"]) = (inline, json!([]));
            } else {
                release["values"] = app.values(&[Place::Release]);
                self.add_stack(&mut entries, name, app, inline);
            }
            if shape.release_depends && *name == "web" {
                release["dependsOn"] = json!([{"name": "db"}]);
            }
            entries[format!("{name}/HelmRelease/{name}")] = release;
        }
        self.add_kustomizations(&mut entries, is_twin);
        entries
    }

    /// Returns the part of the release's spec that names the chart.
    fn add_chart(&self, entries: &mut Value, name: &str, app: &App) -> Value {
        match self.shape.chart {
            Chart::VersionInRelease => json!({"version": app.version()}),
            Chart::OciTag => {
                entries[format!("{name}/OCIRepository/{name}")] =
                    json!({"ref": {"tag": app.version()}});
                json!({"chartRef": {"kind": "OCIRepository", "name": name}})
            }
            Chart::InRepository => {
                entries[format!("{name}-chart/Chart/app")] = app.version().into();
                let fleet = json!({"kind": "GitRepository", "name": "fleet"});
                json!({"chart": {"spec": {"chart": format!("{name}-chart"), "sourceRef": fleet}}})
            }
        }
    }

    fn add_stack(&self, entries: &mut Value, name: &str, app: &App, inline: Value) {
        let stacks = if self.shape.stacks_apart { "stacks" } else { name };
        let objects = if self.shape.objects_apart { "objects" } else { stacks };
        let (file, optional) =
            (format!("values/{name}.yaml"), format!("values/{name}-{}.yaml", app.file));
        entries[format!("{stacks}/ValueStack/{name}")] = json!({"layers": [
            file, format!("{optional}?"), format!("ConfigMap/{name}"), format!("Secret/{name}"), {"values": inline},
        ]});
        entries[file] = app.values(&[Place::File]);
        entries[optional] = app.values(&[Place::OptionalFile]);
        entries[format!("{objects}/ConfigMap/{name}")] = app.values(&[Place::ConfigMap]);
        entries[format!("{objects}/Secret/{name}")] = app.values(&[Place::Secret]);
    }

    fn add_kustomizations(&self, entries: &mut Value, is_twin: bool) {
        let shape = &self.shape;
        let inputs = [("objects", shape.objects_apart), ("stacks", shape.stacks_apart)];
        let inputs = Vec::from_iter(
            inputs.iter().filter(|(_, is_apart)| *is_apart && !is_twin).map(|it| it.0),
        );
        let mut specs = Vec::from_iter(inputs.iter().map(|name| (*name, json!({}))));
        for (name, health) in RELEASES.into_iter().zip(shape.health) {
            let mut first = if shape.waits_for_inputs { inputs.clone() } else { Vec::new() };
            first.extend((shape.kustomization_depends && name == "web").then_some("db"));
            let mut spec = checks(health, name);
            spec["dependsOn"] = first.iter().map(|name| json!({"name": name})).collect();
            specs.push((name, spec));
        }
        let mut artifacts = Vec::new();
        for (name, mut spec) in specs {
            entries[format!("{name}/ValueLayer/other-{name}")] =
                json!({"values": {"edit": self.others}});
            if shape.is_cut {
                spec["sourceRef"] = json!({"kind": "ExternalArtifact", "name": name});
                let copy = json!({"from": format!("@fleet/{name}/**"), "to": format!("@artifact/{name}/")});
                artifacts.push(json!({"name": name, "copy": [copy]}));
            }
            if shape.parent.is_some() {
                spec["postBuild"] = json!({"substitute": {"ZONE": format!("zone-{}", self.zone)}});
                entries[format!("root/Kustomization/{name}")] = spec;
            } else {
                entries[format!("Kustomization/{name}")] = spec;
            }
        }
        if let Some(health) = shape.parent {
            entries["Kustomization/root"] = checks(health, "web");
        }
        if shape.is_cut {
            entries["ArtifactGenerator/cut"] = json!({"artifacts": artifacts});
        }
    }
}

fn checks(health: Health, release: &str) -> Value {
    match health {
        Health::Unchecked => json!({}),
        Health::Wait => json!({"wait": true}),
        Health::Checks => json!({"healthChecks": [
            {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "name": release, "namespace": "$NAMESPACE"},
        ]}),
    }
}

impl App {
    fn version(&self) -> String {
        format!("{}.0.0", self.version)
    }

    fn values(&self, places: &[Place]) -> Value {
        let keys = self.keys.iter().filter(|(_, (place, _))| places.contains(place));
        Value::Object(keys.map(|(key, (_, value))| (key.to_string(), json!(value))).collect())
    }
}
