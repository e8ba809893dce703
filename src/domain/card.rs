//! Detects card numbers, which payonce never stores or logs.

mod formatted;

use std::ops::RangeInclusive;

use percent_encoding::percent_decode_str;

pub use formatted::has_labeled_card_detail;

const LENGTHS: RangeInclusive<usize> = 13..=19;
const MASK: &str = "[card number]";

/// Whether all of `text` is a card number, ignoring spaces and dashes.
pub fn is_number(text: &str) -> bool {
    let mut digits = text.chars().filter(|&c| !is_separator(c));
    LENGTHS.contains(&digits.clone().count())
        && digits.clone().all(|c| c.is_ascii_digit())
        && passes_luhn(digits.clone().rev().filter_map(|c| c.to_digit(10)))
        // Some vendor tokens also have 16 digits, but their first digit is not a card issuer's prefix.
        && digits.next().is_some_and(|first| ('2'..='6').contains(&first))
}

/// Whether `text`, which should be a vendor's token, is card data: a card number alone, in a list, in JSON, XML or a
/// form, or in track data. Digits that are part of an id, as in `tok_4242424242424242` or a UUID, do not count.
pub fn contains_card_data(text: &str) -> bool {
    // Both forms are checked, because decoding corrupts the `%B` that starts track data.
    let decoded = percent_decode_str(text).decode_utf8_lossy();
    contains_literal_card_data(text) || (decoded != text && contains_literal_card_data(&decoded))
}

fn contains_literal_card_data(text: &str) -> bool {
    let text: String = text.chars().map(normalize_digit).collect();
    let is_delimiter = |c: char| c.is_ascii_punctuation() && !matches!(c, '-' | '_' | '.' | ':');
    let is_card_field = |field: &str| {
        // `vault:4242424242424242` is a namespaced id, unless the namespace is a name for a card number.
        let (name, value) = field.split_once(':').unwrap_or(("", field));
        is_number(name) || (is_number(value) && (name.trim().is_empty() || is_number_label(name)))
    };
    text.split(is_delimiter).any(|field| is_card_field(field) || field.split_whitespace().any(is_card_field))
        || !formatted::find_numbers(&text).is_empty()
}

/// Masks each card number that is formatted as one: in groups, or adjacent to an expiry or a security code. An
/// ungrouped digit sequence is kept, because it may be an order number. The result never has more characters than
/// `text`.
pub fn mask_formatted_numbers(text: &str) -> String {
    let mut masked = text.to_owned();
    for range in formatted::find_numbers(text).into_iter().rev() {
        masked.replace_range(range, MASK);
    }
    masked
}

/// Whether `name` is a usual name for a field that contains a card number, such as `pan` or `cardNumber`.
pub fn is_number_label(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    let subject = ["number", "num", "no"].iter().find_map(|suffix| letters.strip_suffix(suffix)).unwrap_or(&letters);
    ["", "card", "creditcard", "debitcard", "cc", "pan", "visa", "mastercard", "amex"].contains(&subject)
        && !letters.is_empty()
}

/// Converts a full-width digit, which East Asian input methods produce, to ASCII.
fn normalize_digit(c: char) -> char {
    match c {
        '０'..='９' => char::from(b'0' + (u32::from(c) - u32::from('０')) as u8),
        _ => c,
    }
}

/// Returns `text` with each card number masked. Digits inside a longer alphanumeric token, such as an id, are kept.
pub fn redact(text: &str) -> String {
    let (mut redacted, mut rest) = (String::with_capacity(text.len()), text);
    let mut is_inside_word = false;
    while let Some(first) = rest.chars().next() {
        let length = if is_inside_word { None } else { find_leading_number(rest) };
        match length {
            Some(_) => redacted.push_str(MASK),
            None => redacted.push(first),
        }
        is_inside_word = first.is_ascii_alphanumeric();
        rest = &rest[length.unwrap_or(first.len_utf8())..];
    }
    redacted
}

/// Returns the length in bytes of the card number at the start of `text`.
fn find_leading_number(text: &str) -> Option<usize> {
    if !text.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let run = text.char_indices().take(2 * LENGTHS.end()).take_while(|&(_, c)| c.is_ascii_digit() || is_separator(c));
    let ends = run.filter(|(_, c)| c.is_ascii_digit()).map(|(offset, _)| offset + 1);
    ends.filter(|&end| !text[end..].starts_with(|c: char| c.is_ascii_alphanumeric()) && is_number(&text[..end])).last()
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || matches!(c, '-' | '\u{2010}'..='\u{2015}')
}

fn passes_luhn(digits_from_right: impl Iterator<Item = u32>) -> bool {
    const DOUBLED: [u32; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let compute_summand = |(index, digit): (usize, u32)| if index % 2 == 1 { DOUBLED[digit as usize] } else { digit };
    digits_from_right.enumerate().map(compute_summand).sum::<u32>() % 10 == 0
}
