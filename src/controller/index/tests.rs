use super::*;

fn id(kind: &str, name: &str) -> ObjectId {
    ObjectId::new(kind, "apps", name)
}

/// Gives those of the stacks a, b and c whose inputs `event` changes.
fn woken(index: &Index, event: impl FnOnce()) -> String {
    let queue = index.queue("ValueStack");
    let stacks = ["a", "b", "c"].map(|name| id("ValueStack", name));
    for stack in &stacks {
        queue.wake(stack, Wake::Input);
        queue.handled(stack, queue.wakes(stack).unwrap().changed_at);
    }
    event();
    stacks.iter().filter(|stack| queue.is_outstanding(stack)).map(|stack| &*stack.name).collect()
}

#[test]
fn a_change_wakes_readers_but_not_its_writer_or_a_lapsed_subscriber() {
    let (index, secret) = (Index::default(), id("Secret", "s"));
    for (name, interest) in
        [("a", Interest::Object), ("b", Interest::Output), ("c", Interest::Object)]
    {
        index.subscribe(&id("ValueStack", name), &secret, interest);
    }
    assert_eq!(woken(&index, || index.changed(&secret, Wake::Edit)), "ac");
    assert!(index.all_upstream(&id("ValueStack", "a")).contains_key(&id("ValueStack", "b")));
    (0..2).for_each(|_| index.prune(&id("ValueStack", "c")));
    assert_eq!(woken(&index, || index.changed(&secret, Wake::Edit)), "a");
}

#[test]
fn a_member_wakes_those_who_name_it_or_select_its_old_labels() {
    let (index, topic) = (Index::default(), Topic::collection("Secret", "apps"));
    let labels = |value: &str| {
        let match_labels = [("for".into(), value.into())].into();
        Interest::Labels(LabelSelector { match_labels, ..Default::default() })
    };
    for (name, interest) in
        [("a", labels("a")), ("b", labels("b")), ("c", Interest::Name("s".into()))]
    {
        index.subscribe(&id("ValueStack", name), topic.clone(), interest);
    }
    let new = Meta { name: "s".into(), ..Meta::default() };
    let old = Meta { labels: [("for".into(), "a".into())].into_iter().collect(), ..new.clone() };
    let change = Change { id: &id("Secret", "s"), old: Some(&old), new: Some(&new) };
    assert_eq!(woken(&index, || index.member_changed(&topic, &change)), "ac");
}

#[test]
fn an_artifact_wakes_those_whose_files_it_changes_or_who_await_it() {
    let (index, source) = (Index::default(), id("GitRepository", "repo"));
    for name in ["a", "b", "c"] {
        let (stack, patterns) = (id("ValueStack", name), vec![Pattern::new(name).unwrap()]);
        index.subscribe(&stack, &source, Interest::Files(patterns.clone()));
        if name != "c" {
            index.note_files(&stack, &source, &patterns, blake3::hash(name.as_bytes()));
        }
    }
    assert_eq!(woken(&index, || index.files_changed(&source, |_| Some(blake3::hash(b"a")))), "bc");
}
