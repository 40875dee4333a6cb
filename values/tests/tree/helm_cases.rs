//! `tests/data/helm-cases.json`: files, and what Helm 4.2.0 makes of them (`values` or `error`).
//!
//! Where valfold answers otherwise on purpose, `valfold` holds the answers that will do.

use super::{as_helm_holds, cases, files, fold};

#[test]
fn every_case_gives_its_answer() {
    let cases = cases();
    assert_eq!(cases.len(), 150);
    let wrong = cases.iter().filter_map(|case| {
        let expected = case.get("valfold").unwrap_or(case);
        let outcome = fold(&files(case));
        let right = match &outcome {
            Ok(node) => as_helm_holds(&node.to_json()) == as_helm_holds(&expected["values"]),
            Err(error) => expected["error"] == true && error.line > 0,
        };
        (!right).then(|| format!("{}: {outcome:?}", case["name"]))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}
