//! Tests of the drill's invariant checker: each injected fault is reported in its own category and in no other.

#[path = "../../benches/drill/invariants.rs"]
mod invariants;

use invariants::{Intent, Kind, LedgerEntry, Observation, Records, Status, Violations};

const CHARGED_INDEX: usize = 0;
const DECLINED_INDEX: usize = 1;

/// Builds consistent records of a charge, a decline, a refund, a captured authorization and a canceled one.
fn build_consistent_records() -> Records {
    use {Kind::*, Status::*};
    let operations = [
        (0, Payment, Succeeded),
        (1, Payment, Failed),
        (0, Refund, Succeeded),
        (2, Payment, Succeeded),
        (2, Capture, Succeeded),
        (3, Payment, Failed),
        (3, Cancel, Succeeded),
    ];
    let mut records = Records::default();
    for (number, (fixture_number, kind, status)) in (0..).zip(operations) {
        let stored = Observation { intent: Intent { fixture_number, kind }, id: number.into(), status, amount: 100 };
        records.acknowledged.push(Observation { status: Open, ..stored });
        records.stored_operations.push(stored);
        records.feed.push((number, Some(stored)));
        records.stored_events.push(number);
        records.webhooks.insert(number);
    }
    records.ledger = [(0, Payment), (0, Refund), (2, Authorization), (2, Capture), (3, Authorization), (3, Cancel)]
        .map(build_entry)
        .into();
    records
}

fn build_entry((fixture_number, kind): (u64, Kind)) -> LedgerEntry {
    LedgerEntry { intent: Intent { fixture_number, kind }, amount: 100, is_violation: false }
}

#[track_caller]
fn assert_violations(expected: &[&str], inject_fault: impl FnOnce(&mut Records)) {
    let mut records = build_consistent_records();
    inject_fault(&mut records);
    let violations = Violations::from_records(&records);
    let categories = violations.list_categories().into_iter().filter(|(_, messages)| !messages.is_empty());
    assert_eq!(categories.map(|(name, _)| name).collect::<Vec<_>>(), expected, "{violations:#?}");
}

#[test]
fn consistent_records_have_no_violations() {
    assert_violations(&[], |_| {});
}

#[test]
fn duplicate_ledger_entry_is_a_double_charge() {
    assert_violations(&["double charges"], |records| records.ledger.push(build_entry((0, Kind::Payment))));
    assert_violations(&["double charges"], |records| records.ledger.push(build_entry((2, Kind::Authorization))));
    assert_violations(&["double charges"], |records| records.ledger[1].is_violation = true);
}

#[test]
fn acknowledged_or_charged_operation_that_is_not_stored_is_lost() {
    assert_violations(&["lost payments"], |records| _ = records.stored_operations.remove(DECLINED_INDEX));
    assert_violations(&["lost payments"], |records| records.acknowledged[CHARGED_INDEX].id = 99);
    assert_violations(&["lost payments"], |records| records.ledger.push(build_entry((9, Kind::Payment))));
}

#[test]
fn status_that_contradicts_the_ledger_or_a_response_is_wrong() {
    assert_violations(&["wrong statuses"], |records| _ = records.ledger.remove(CHARGED_INDEX));
    assert_violations(&["wrong statuses"], |records| records.ledger.push(build_entry((1, Kind::Payment))));
    assert_violations(&["wrong statuses"], |records| records.ledger.push(build_entry((1, Kind::Authorization))));
    assert_violations(&["wrong statuses"], |records| records.ledger[CHARGED_INDEX].amount -= 1);
    assert_violations(&["wrong statuses"], |records| records.acknowledged[CHARGED_INDEX].amount += 1);
    assert_violations(&["wrong statuses"], |records| records.acknowledged[DECLINED_INDEX].status = Status::Succeeded);
}

#[test]
fn skipped_missing_duplicate_and_undelivered_events_are_detected() {
    assert_violations(&["missing events"], |records| records.stored_events.push(99));
    assert_violations(&["missing events"], |records| _ = (records.feed.pop(), records.stored_events.pop()));
    assert_violations(&["missing events"], |records| records.feed.push(records.feed[CHARGED_INDEX]));
    assert_violations(&["missing webhooks"], |records| _ = records.webhooks.remove(&0));
}

#[test]
fn an_open_operation_is_not_final() {
    assert_violations(&["not final"], |records| {
        records.stored_operations[CHARGED_INDEX].status = Status::Open;
        records.feed[CHARGED_INDEX].1 = Some(records.stored_operations[CHARGED_INDEX]);
    });
}
