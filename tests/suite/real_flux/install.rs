//! Flux installs, upgrades and uninstalls valfold from what `hack/release` pushed.
#![cfg(target_os = "linux")]

use crate::harness::flux::Flux;
use crate::harness::*;
use crate::operations::lifecycle::{LAST_RELEASE, Site, stop};
use crate::operations::release::{on_loopback, published};
use crate::project::docs::read;

/// An OCIRepository and what reads it, from the install page.
fn example(name: &str) -> Vec<Value> {
    let mut objects = documents(&on_loopback(&read(&format!("examples/install/{name}.yaml"))));
    objects[0]["spec"]["insecure"] = json!(true);
    objects
}

/// Applies them, reports the Pods ready as a kubelet would, and waits until Flux is content.
fn install(site: &Site, objects: &[Value]) -> Object {
    site.system.apply_json(objects[0].clone()).until_ready();
    let installer = site.system.apply_json(objects[1].clone());
    installer.until("Ready=True", |installer| {
        if let Some(deployment) = site.deployment().try_get() {
            let count = &deployment["spec"]["replicas"];
            site.deployment().patch_status(json!({
                "observedGeneration": deployment["metadata"]["generation"],
                "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
                "conditions": [
                    {"type": "Available", "status": "True"},
                    {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
                ],
            }));
        }
        is_ready(installer)
    });
    installer
}

fn uninstall(site: &Site, controller: Controller, installer: &Object) {
    assert_contains(
        &site.deployment().get().to_string(),
        &["--shared-source-namespaces=flux-system"],
    );
    site.assert_uninstalls(controller, || {
        installer.delete();
        installer.until_gone();
    });
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_kustomization_upgrades_the_last_release_and_uninstalls() {
    let site = Site::new(Options::default());
    let _flux = Flux::on(site.ns.cluster.clone(), &[]);
    let url = format!("oci://{}/last-release", published().address);
    let push =
        ["push", "artifact", &format!("{url}:0.1.0"), "--source=valfold", "--revision=0.1.0"];
    published().run(tool("flux").args(push).arg("--path").arg(repo_path(LAST_RELEASE))).ok();
    let mut old = example("with-kustomization");
    old[0]["metadata"]["name"] = json!("old");
    (old[0]["spec"]["url"], old[0]["spec"]["ref"]["tag"]) = (json!(url), json!("0.1.0"));
    let spec = &mut old[1]["spec"];
    (spec["sourceRef"]["name"], spec["path"], spec["components"]) =
        (json!("old"), json!("."), json!([]));
    install(&site, &old);
    let controller = site.start(&[]);
    let before = site.deploy();
    stop(controller);

    let kustomization = install(&site, &example("with-kustomization"));
    let controller = site.start_with_webhook();
    site.assert_upgraded(&before);
    uninstall(&site, controller, &kustomization);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_helm_release_installs_upgrades_and_uninstalls() {
    let site = Site::new(Options::default());
    let _flux = Flux::on(site.ns.cluster.clone(), &[]);
    let mut objects = example("with-helmrelease");
    install(&site, &objects);
    let controller = site.start(&["--webhook-addr=127.0.0.1:0"]);
    let before = site.deploy();
    stop(controller);

    objects[1]["spec"]["values"]["replicas"] = json!(3);
    let release = install(&site, &objects);
    assert_eq!(site.deployment().get()["spec"]["replicas"], 3);
    let controller = site.start_with_webhook();
    site.assert_upgraded(&before);
    uninstall(&site, controller, &release);
}
