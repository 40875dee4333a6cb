use super::*;
use crate::api::InputSource;

#[test]
fn each_situation_has_its_plan() {
    let stack = serde_json::json!({"metadata": {"name": "web"}, "spec": {"layers": []}});
    let stack: ValueStack = serde_json::from_value(stack).unwrap();
    let (now, repo) = (Instant::now(), ObjectId::new("GitRepository", "", "repo"));
    let hold = Hold { reason: "WaitingForKustomization", message: String::new() };
    let behind = Rest::Behind(hold, Some((repo.clone(), Default::default())));
    let changed = Candidate { changes: true, gone: Vec::new() };
    let lacking = Candidate {
        changes: true,
        gone: vec![Gone::File(InputSource::new(&repo, ""), "a".into())],
    };
    let broken = Failure::new(Reason::InvalidValues, "");
    let edits: [(&dyn Fn(&mut Observed<'_>), &str); 12] = [
        (&|_| {}, "Publish"),
        (&|it| it.settles = Some(now), "Wait"),
        (&|it| it.upstream_is_busy = true, "Wait"),
        (&|it| it.input_changed = true, "Wait"),
        (&|it| it.rest = Rest::Reread, "Reread"),
        (&|it| it.rest = behind.clone(), "Hold"),
        (&|it| (it.rest, it.is_forced) = (behind.clone(), true), "Publish"),
        (&|it| (it.rest, it.applied) = (behind.clone(), Some(changed.clone())), "PublishApplied"),
        (&|it| (it.rest, it.newest) = (behind.clone(), Err(broken.clone())), "Hold"),
        (&|it| it.newest = Err(broken.clone()), "Fail"),
        (&|it| it.newest = Ok(lacking.clone()), "Hold"),
        (
            &|it| (it.rest, it.newest) = (Rest::Applied(repo.clone()), Ok(lacking.clone())),
            "Publish",
        ),
    ];
    for (row, (edit, expected)) in edits.into_iter().enumerate() {
        let mut observed = Observed {
            stack: &stack,
            is_forced: false,
            has_earlier_output: true,
            settles: None,
            upstream_is_busy: false,
            input_changed: false,
            newest: Ok(changed.clone()),
            rest: Rest::Unguarded,
            applied: None,
        };
        edit(&mut observed);
        let planned = format!("{:?}", plan(&observed, &mut Timers::default(), now));
        assert_eq!(planned.split('(').next(), Some(expected), "row {row}");
    }
}
