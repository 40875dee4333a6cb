//! Hundreds of real stacks pass through the running controller and give what Helm gives.

use crate::harness::*;

#[test]
#[ignore = "needs the corpus"]
fn every_stack_of_the_corpus_gives_its_recorded_hash() {
    let corpus = corpus::load().expect("the corpus is in ../shared/corpus");
    // Its own cluster, since every other test's controller would have to list these Secrets.
    let cluster = Cluster::start(Options { audit: Audit::FinishedWrites, ..Options::default() });
    let ns = cluster.namespace();
    let git = corpus.deploy(&ns);
    let controller = ns.controller(&[]);

    // The deadline is for each step, since all of them can take long on a busy machine.
    let (mut writes, expected_writes) = (0, 2 * corpus.stacks.len());
    while writes < expected_writes {
        let next = expected_writes.min(writes + 50);
        until("more writes", || controller.writes().len() >= next);
        writes = next;
    }

    for stack in &corpus.stacks {
        ns.object("ValueStack", &stack.name).until_ready();
        let values =
            yaml(&ns.object("Secret", &format!("{}-values", stack.name)).data("values.yaml"));
        assert_eq!(corpus::hash(&values), stack.sha256, "{}", stack.name);
    }
    assert_eq!(git.downloads(), 1);
    assert_eq!(controller.writes().len(), expected_writes, "a Secret and a status for each");
}
