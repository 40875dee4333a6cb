use super::*;
use crate::plan::settle::Wake;

type Edit = fn(&mut Observed);

fn hold(reason: &'static str) -> Option<Hold> {
    Some(Hold { reason, message: String::new() })
}

fn result(changes: bool, is_newest: bool, is_by_hand: bool) -> Result<Candidate, Failure> {
    Ok(Candidate { changes, is_newest, is_by_hand, gone: Vec::new() })
}

/// A commit that the writers have applied changes the one stack of one release.
fn observed(now: Instant) -> Observed {
    let id = ObjectId::new("ValueStack", "apps", "web");
    let stack = StackFacts::of(id, result(true, true, false).unwrap());
    let applied_by = Some(ObjectId::new("Kustomization", "apps", "apps"));
    let release =
        ReleaseFacts { stacks: vec![0], may_pause: true, applied_by, ..Default::default() };
    Observed {
        as_of: now,
        stacks: vec![stack],
        releases: vec![release],
        rest: Rest::without_writers(),
        has_edits: false,
        webhook_works: true,
    }
}

fn behind(it: &mut Observed) {
    (it.rest.behind, it.stacks[0].pinned) = (hold("behind"), Some(result(false, false, true)));
}

fn lagging(it: &mut Observed) {
    behind(it);
    it.rest.lagging = hold("lagging");
}

fn blocked(it: &mut Observed) {
    (it.rest.blocked, it.has_edits) = (hold("blocked"), true);
}

fn by_hand(it: &mut Observed) {
    it.stacks[0].newest = result(true, true, true);
}

fn broken(it: &mut Observed) {
    let failure = Err(Failure::new(Reason::FileNotFound, "no such file"));
    (it.stacks[0].newest, it.stacks[0].pinned) = (failure.clone(), Some(failure));
}

fn vanished(it: &mut Observed) {
    let gone = vec![Gone::EarlierMatches];
    it.stacks[0].pinned = Some(result(true, true, false).map(|it| Candidate { gone, ..it }));
}

fn second_stack(it: &mut Observed) {
    it.stacks.push(it.stacks[0].clone());
    it.releases[0].stacks.push(1);
}

fn paused(it: &mut Observed) {
    it.releases[0].is_paused = true;
}

fn edited(it: &mut Observed) {
    (it.releases[0].is_paused, it.releases[0].has_paused_edit) = (true, true);
}

fn follower(it: &mut Observed) {
    it.releases.push(ReleaseFacts { dependency_hold: hold("order"), ..it.releases[0].clone() });
}

fn outcome(edits: &[Edit]) -> String {
    let now = Instant::now();
    let mut observed = observed(now);
    edits.iter().for_each(|edit| edit(&mut observed));
    let actions = match plan(&observed, &mut [Timers::default(), Timers::default()], now) {
        Plan::Act(actions) => actions,
        Plan::Wait(_) => return "wait".into(),
        Plan::Reread => return "reread".into(),
    };
    let stacks = actions.stacks.iter().map(|action| match action {
        StackAction::Publish(which, None) => format!("{which:?}"),
        StackAction::Publish(which, Some(hold)) => format!("{which:?} but {}", hold.reason),
        StackAction::Hold(hold) | StackAction::Queue(_, hold) => hold.reason.into(),
        StackAction::Fail(_) => "fail".into(),
    });
    Vec::from_iter(stacks.chain(actions.releases.iter().map(|it| format!("{it:?}")))).join(", ")
}

fn mended(it: &mut Observed) {
    it.stacks[0].pinned = Some(Err(Failure::new(Reason::InvalidValues, "broken")));
}

#[track_caller]
fn check(table: &[(&[Edit], &str)]) {
    for (row, (edits, expected)) in table.iter().enumerate() {
        assert_eq!(outcome(edits), *expected, "row {row}");
    }
}

#[test]
fn a_stack_publishes_what_its_writers_have_applied() {
    check(&[
        (&[], "Pinned, Signal"),
        (&[behind], "Pinned but behind, Signal"),
        (&[behind, |it| it.stacks[0].pinned = None], "behind, Signal"),
        (&[blocked], "blocked, Signal"),
        (&[blocked, by_hand], "Newest, Signal"),
        (&[blocked, |it| it.stacks[0].is_forced = true], "Newest, Signal"),
        (&[blocked, |it| it.stacks[0].has_earlier_output = false], "Newest, Signal"),
        (&[broken], "fail, Signal"),
        (&[broken, blocked], "blocked, Signal"),
        (&[behind, mended], "behind, Signal"),
        (&[behind, mended, |it| it.releases[0].checks = Checks::Outdated], "fail, Signal"),
        (&[vanished], "InputVanished, Signal"),
        (&[second_stack, broken], "fail, WaitingForStack, Signal"),
        (&[|it| it.stacks[0].is_inconsistent = true], "InputsChanging, Signal"),
        (&[|it| it.stacks[0].upstream_hold = hold("upstream")], "upstream, Signal"),
        (&[|it| it.stacks[0].upstream_is_busy = true], "wait"),
        (&[|it| it.stacks[0].unsettled.note(Wake::Edit, it.as_of)], "wait"),
        (&[|it| it.rest.applied_at = Some(it.as_of + Duration::from_secs(1))], "reread"),
    ]);
}

#[test]
fn a_release_is_paused_only_while_helm_could_get_a_mix_or_go_out_of_turn() {
    let [coming, running, outdated]: [Edit; 3] = [
        |it| it.releases[0].checks = Checks::Coming,
        |it| it.releases[0].checks = Checks::Running,
        |it| it.releases[0].checks = Checks::Outdated,
    ];
    check(&[
        (&[edited], "Pinned, Signal"),
        (&[edited, blocked], "blocked, Pause"),
        (&[edited, broken], "fail, Pause"),
        (&[edited, blocked, |it| it.stacks[0].is_forced = true], "Newest, Signal"),
        (&[lagging], "Pinned but behind, Signal"),
        (&[lagging, |it| it.releases[0].chart = Chart::Changed], "Pinned but behind, Pause"),
        (&[behind, |it| it.releases[0].chart = Chart::AboutToChange], "Pinned but behind, Pause"),
        (&[behind, |it| it.webhook_works = false], "Pinned but behind, Pause"),
        (&[blocked, coming], "blocked, Pause"),
        (&[paused, running], "Pinned, Signal"),
        (&[paused, lagging, running], "Pinned but behind, Pause"),
        (&[paused, lagging, outdated], "Pinned but behind, Signal"),
        (&[second_stack], "Pinned, Pinned, Pause"),
        (&[second_stack, paused], "Pinned, Pinned, Signal"),
        (&[|it| it.releases[0].dependency_hold = hold("order")], "order, Signal"),
        (
            &[second_stack, paused, blocked, |it| it.releases[0].is_unsignalled = true],
            "blocked, blocked, Pause",
        ),
        (&[follower], "Pinned but order, Signal, Pause"),
        (&[follower, |it| it.releases[1].may_pause = false], "Pinned but order, Signal, Withhold"),
    ]);
}

fn queued(it: &mut Observed) {
    it.stacks[0].gate = Some(Box::new(Gate {
        hold: Hold { reason: "wave", message: String::new() },
        admits: Vec::new(),
        is_rotation: false,
        yields_to_force: true,
        goes_with_release: false,
    }));
}

#[test]
fn a_wave_keeps_back_the_write_and_never_the_release() {
    fn gate(it: &mut Observed) -> &mut Gate {
        it.stacks[0].gate.as_mut().unwrap()
    }
    let forced: Edit = |it| it.stacks[0].is_forced = true;
    check(&[
        (&[queued], "wave, Signal"),
        (&[queued, |it| gate(it).admits = vec![Which::Pinned]], "Pinned, Signal"),
        (&[queued, |it| gate(it).admits = vec![Which::Earlier]], "Earlier but wave, Signal"),
        (&[queued, edited], "wave, Signal"),
        (&[queued, edited, |it| gate(it).goes_with_release = true], "Pinned, Signal"),
        (&[queued, paused, |it| it.releases[0].checks = Checks::Running], "wave, Signal"),
        (&[queued, blocked, |it| it.releases[0].checks = Checks::Coming], "blocked, Signal"),
        (&[queued, forced], "Newest, Signal"),
        (&[queued, forced, |it| gate(it).yields_to_force = false], "wave, Signal"),
        (&[second_stack, queued], "wave, wave, Signal"),
        (&[queued, |it| it.stacks[0].has_earlier_output = false], "Newest, Signal"),
    ]);
}

#[test]
fn a_release_is_not_signalled_if_the_write_of_its_output_fails() {
    let now = Instant::now();
    let observed = observed(now);
    let Plan::Act(mut actions) = plan(&observed, &mut [Timers::default()], now) else { panic!() };
    assert_eq!(actions.releases, [ReleaseAction::Signal]);
    actions.note_failed_write(0, &observed.releases);
    assert_eq!(actions.releases, [ReleaseAction::Withhold]);
}
