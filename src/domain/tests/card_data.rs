//! Detection of card data in tokens, and masking of free text.

use proptest::prelude::*;

use crate::domain::card::contains_card_data;
use crate::domain::masking::{find_replay_difference, mask_metadata, mask_secrets};
use crate::domain::{ChildRequest, Metadata, Request};

const CARD_NUMBER: &str = "4242424242424242";

/// Replaces `#` in `template` with a card number.
fn insert_number(template: &str) -> String {
    template.replace('#', CARD_NUMBER)
}

fn build_metadata(pairs: &[(&str, &str)]) -> Metadata {
    pairs.iter().map(|(name, value)| (insert_number(name), insert_number(value))).collect()
}

#[test]
fn serialized_cards_are_card_data() {
    for template in [
        "#",
        r##"{"number":"#","cvc":"123"}"##,
        r#"{"pan":#}"#,
        "{'number': '#'}",
        "<card><number>#</number></card>",
        "number=#&cvc=123",
        "%7B%22number%22%3A%22#%22%7D",
        "card:#",
        "visa # 12/29",
        "#:123",
        "#:12:28:123",
        "#_12_28_123",
        "#-12-28",
        "%B#^DOE/J^2812",
        ";#=2912",
        "4242 4242 4242 4242|12|29",
        "4242 4242 4242 4242 12/28 123",
        "4242.4242.4242.4242",
        "3782 822463 10005 1228",
        "４２４２４２４２４２４２４２４２",
    ] {
        assert!(contains_card_data(&insert_number(template)), "{template}");
    }
}

#[test]
fn tokens_that_contain_digits_are_not_card_data() {
    for template in [
        "42424242-4242-4242-abcd-0123456789ab",
        "42424242-4242-4242-4242-424242424242",
        "abcd4242-4242-4242-4242-abcdefabcdef",
        "abcdabcd-4242-4242-4242-4242abcdefab",
        "pm_#",
        "card_#",
        "pm_1N#xYz",
        "vault:#",
        "8415995487234108",
        "9999999999999995",
        "#4242",
        "4242424242424241",
    ] {
        assert!(!contains_card_data(&insert_number(template)), "{template}");
    }
}

#[test]
fn grouped_card_numbers_are_masked() {
    for number in [
        "4242 4242 4242 4242",
        "4242-4242-4242-4242",
        "4242.4242.4242.4242",
        "4242 - 4242 - 4242 - 4242",
        "4242\u{a0}4242\u{a0}4242\u{a0}4242",
        "3782 822463 10005",
        "6205 5000 0000 0000 004",
        "４２４２　４２４２　４２４２　４２４２",
    ] {
        assert_eq!(mask_secrets(&format!("é 12 {number}, 卡{number}")), "é 12 [card number], 卡[card number]");
    }
}

#[test]
fn card_numbers_beside_an_expiry_or_a_security_code_are_masked() {
    for template in [
        "# 12/28",
        "paid with #, 1/2028.",
        "#|12|28",
        "# 1228 123",
        "# 123 12/28",
        "# Jane Doe 12/28 123",
        "12/28 #",
        "# exp. 12.28",
        "CVV: 123, card #",
        r##"{"number":"#","exp_month":12}"##,
        "%B#^DOE/J^2812",
        ";#=2812101",
    ] {
        assert_eq!(mask_secrets(&insert_number(template)), template.replace('#', "[card number]"));
    }
}

#[test]
fn order_numbers_dates_and_amounts_are_not_masked() {
    for template in [
        "#",
        "Order #",
        "Order # 12/28/2026",
        "Order # 2027-01-08",
        "Order # 10:30",
        "Order # 12.25 USD",
        "Order # 1/12",
        "Order # expires 2027-01-08",
        "Order # express 1228",
        "424-2424242-424242",
        "4242 4242 4242 4241",
        "2024 2025 2026 2022",
        "po_2027_0042",
        "po_app_settings",
    ] {
        let text = insert_number(template);
        assert_eq!(mask_secrets(&text), text);
    }
}

#[test]
fn api_keys_are_masked_even_if_truncated() {
    for (role, length) in [("app", 64), ("operator", 64), ("viewer", 64), ("app", 32)] {
        assert_eq!(mask_secrets(&format!("Bearer po_{role}_{}.", "a".repeat(length))), "Bearer [API key].");
    }
}

#[test]
fn metadata_names_that_become_equal_keep_their_values() {
    let metadata =
        build_metadata(&[("4242 4242 4242 4242", "a"), ("5555 5555 5555 4444", "b"), ("[card number]", "c")]);
    let expected = build_metadata(&[("[card number] 2", "a"), ("[card number] 3", "b"), ("[card number]", "c")]);
    assert_eq!(mask_metadata(&metadata), expected);
}

#[test]
fn a_card_that_is_split_across_metadata_pairs_is_masked() {
    let metadata = build_metadata(&[("card_number", "#"), ("exp", "12/28"), ("order_number", "#")]);
    let expected = build_metadata(&[("card_number", "[card number]"), ("exp", "12/28"), ("order_number", "#")]);
    assert_eq!(mask_metadata(&metadata), expected);
}

#[test]
fn a_request_that_was_stored_unmasked_matches_its_masked_replay() {
    let build_request =
        |reason: &str| Request::Child(ChildRequest { reason: Some(reason.into()), ..Default::default() });
    let stored = build_request("to 4242 4242 4242 4242");
    assert_eq!(find_replay_difference(&stored, &build_request("to [card number]")), None);
    assert_eq!(find_replay_difference(&stored, &build_request("from [card number]")), Some("reason".into()));
}

proptest! {
    #[test]
    fn masking_never_lengthens_text(text in "(4222222222222|4242|４２４２|12/28|po_app_a{24}|[ .é^=-]|\\PC){0,24}") {
        prop_assert!(mask_secrets(&text).chars().count() <= text.chars().count());
    }

    #[test]
    fn no_uuid_is_card_data(uuid in "[2-6a]{8}(-[2-6]{4}){3}-[2-6a]{12}") {
        prop_assert!(!contains_card_data(&uuid));
    }
}
