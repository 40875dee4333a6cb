use serde_json::json;

use super::*;
use crate::api::Meta;

type Log = Arc<Mutex<Vec<String>>>;

/// The store's client is never called.
fn store(selector: &str) -> (Arc<Store<Meta>>, Log) {
    let api = Api::new(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
    let log = Log::default();
    let heard = log.clone();
    let listener = move |change: Change<'_, Meta>| {
        heard.lock().push(change.new.map_or("gone".into(), |meta| meta.resource_version.clone()));
    };
    let scope = Scope { selector: selector.into(), ..Scope::default() };
    (Store::new(&api, Resource::known("Secret"), scope, Box::new(listener)), log)
}

fn at(version: u64) -> Raw {
    let meta = json!({"name": "a", "namespace": "apps", "resourceVersion": version.to_string()});
    serde_json::from_value::<Meta>(meta).unwrap().into()
}

#[tokio::test]
async fn a_late_event_or_answer_never_takes_an_object_back_in_time() {
    let (store, log) = store("");
    store.observe(at(5));
    store.watched(at(4), false);
    store.watched(at(5), false);
    store.watched(at(7), true);
    store.observe(at(6));
    store.observe(at(9));
    store.watched(at(8), true);
    assert_eq!(*log.lock(), ["5", "gone", "9"]);
}

#[tokio::test]
async fn an_object_leaves_the_shard_although_a_write_saw_it_later() {
    let (store, log) = store("shard=a");
    store.watched(at(1), false);
    store.observe(at(3));
    store.watched(at(2), true);
    store.observe(at(4));
    assert_eq!(*log.lock(), ["1", "3", "gone"]);

    store.watched(at(5), false);
    let started = Instant::now();
    store.observe(at(7));
    store.list_ended(started);
    assert_eq!(log.lock()[3..], ["5", "7", "gone"]);
}

#[tokio::test]
async fn only_a_list_or_an_answer_confirms_an_object() {
    let (store, _) = store("");
    let (id, asked_at) = (ObjectId::new("Secret", "apps", "a"), Instant::now());
    store.watched(at(1), false);
    assert!(!store.is_confirmed(&id, asked_at));
    store.confirm(&id, None, Instant::now());
    assert!(store.is_confirmed(&id, asked_at) && store.get(&id).is_none());
    store.watched(at(2), false);
    assert!(!store.is_confirmed(&id, asked_at));
    store.list_ended(asked_at);
    assert!(store.is_confirmed(&id, asked_at) && store.get(&id).is_some());
}

#[tokio::test]
async fn metadata_past_its_namespaces_share_is_cut_until_a_deletion_makes_room() {
    let api = Api::new(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
    let (api, resource) = (api.with_room(1 << 20), Resource::known("Secret"));
    let store = Store::<Meta>::new(&api, resource, Scope::default(), Box::new(|_| {}));
    let large = |name: &str, key: &str| {
        let annotations = json!({key: "x".repeat(250_000)});
        let meta = json!({"name": name, "namespace": "apps", "resourceVersion": "1", "annotations": annotations});
        Raw::from(serde_json::from_value::<Meta>(meta).unwrap())
    };
    let is_whole =
        |name| !store.get(&ObjectId::new("Secret", "apps", name)).unwrap().annotations.is_empty();
    store.watched(large("foreign", "example.com/a"), false);
    ["a", "b", "c"].iter().for_each(|name| store.watched(large(name, "valfold.dev/a"), false));
    assert_eq!(["a", "b", "c"].map(is_whole), [true, true, false]);

    store.watched(large("a", "valfold.dev/a"), true);
    store.observe(large("c", "valfold.dev/a"));
    assert!(is_whole("c"));
}
