//! Every case under `cases/`, in each way. `EPL_CASE=text` keeps only the cases whose name holds `text`.

use epl_tests::{Case, Way};

fn check_all(way: Way) {
    let wanted = std::env::var("EPL_CASE").unwrap_or_default();
    let cases: Vec<Case> = Case::all().into_iter().filter(|case| case.name.contains(&wanted)).collect();
    assert!(!cases.is_empty(), "there are no cases");
    let faults: Vec<String> = cases.iter().filter_map(|case| case.check(way).err()).collect();
    assert!(
        faults.is_empty(),
        "{}\n{} of {} failed",
        faults[..faults.len().min(10)].join("\n"),
        faults.len(),
        cases.len()
    );
}

#[test]
fn on_one_worker() {
    check_all(Way::PLAIN);
}

#[test]
fn shuffled_on_three_workers() {
    check_all(Way::SHUFFLED);
}

#[test]
fn live_one_row_at_a_time() {
    check_all(Way::LIVE);
}
