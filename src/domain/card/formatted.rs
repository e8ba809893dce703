//! Finds card numbers that their layout or their context distinguishes from order numbers and other ids.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{LENGTHS, is_number, is_separator, normalize_digit};

/// How many characters on each side of a number are searched for an expiry or a security code.
const CONTEXT_LENGTH: usize = 64;
const MAX_GROUP_COUNT: usize = 5;
const MAX_SEPARATOR_LENGTH: usize = 3;

/// Matches a date that has a day, which an expiry never has.
static FULL_DATE: LazyLock<Regex> =
    LazyLock::new(|| compile_patterns(&[r"\b\d{4}[-/.]\d\d?[-/.]\d\d?\b", r"\b\d\d?[-/.]\d\d?[-/.](20)?\d\d\b"]));

static FOLLOWING_EXPIRY: LazyLock<Regex> = LazyLock::new(|| {
    compile_patterns(&[
        r"^<gap><month> ?/ ?<year><end>",
        r"^<gap><mm>[- ]<year><end>",
        r"^[|:,;_] ?<month>[|:,;_] ?<year><end>",
        r"^[|,; ]<mm>[2-4]\d$",
        // With a security code, any separator counts, and the cardholder's name may come first.
        r"^\D{1,32}(<month><gap>|<mm>)<year><gap>\d{3,4}<end>",
        r"^<gap>\d{3,4}<gap><month>/<year><end>",
        // Tracks 1 and 2 of a magnetic stripe.
        r"^\^[^^]{0,26}\^",
        r"^=\d\d<mm>",
    ])
});

static PRECEDING_EXPIRY: LazyLock<Regex> =
    LazyLock::new(|| compile_patterns(&[r"(^|\D)<mm>/<year>(<gap>\d{3,4})?<gap>$"]));

static LABELED_DETAIL: LazyLock<Regex> = LazyLock::new(|| {
    compile_patterns(&[
        r"<expiry>(<gap>?date)?<gap>?((<month><gap>|<mm>)<year>|20\d\d-<mm>)<end>",
        r"<expiry><gap>?month<gap>?<month><end>",
        r"(^|[^a-z])(cv[cv]2?|csc|security<gap>?code)<gap>?\d{3,4}<end>",
    ])
});

/// Compiles the alternation of `patterns`, with each `<placeholder>` expanded. They match lowercase text.
fn compile_patterns(patterns: &[&str]) -> Regex {
    let placeholders = [
        ("<expiry>", "(^|[^a-z])(exp|expiry|expires|expiration|thru|valid until)"),
        ("<gap>", "([^a-z0-9]{1,6})"),
        ("<month>", "(0?[1-9]|1[0-2])"),
        ("<mm>", "(0[1-9]|1[0-2])"),
        ("<year>", "(20)?(1[5-9]|[2-4][0-9])"),
        ("<end>", "($|[^a-z0-9])"),
    ];
    let pattern = placeholders.iter().fold(patterns.join("|"), |pattern, (name, value)| pattern.replace(name, value));
    Regex::new(&pattern).expect("the patterns are constants")
}

/// Whether `text` has a labeled expiry or security code, such as `exp 12/28` or `"cvc": "123"`.
pub fn has_labeled_card_detail(text: &str) -> bool {
    LABELED_DETAIL.is_match(&normalize_context(text.chars()))
}

/// Returns the byte ranges of the formatted card numbers in `text`, in order and without overlap.
pub(super) fn find_numbers(text: &str) -> Vec<Range<usize>> {
    let (groups, mut numbers, mut index) = (find_digit_groups(text), Vec::new(), 0);
    while index < groups.len() {
        let mut candidates = (1..=MAX_GROUP_COUNT).rev().filter_map(|count| groups.get(index..index + count));
        let number = candidates.find(|candidate| is_formatted_number(text, candidate));
        numbers.extend(number.map(join_ranges));
        index += number.map_or(1, <[_]>::len);
    }
    numbers
}

/// Returns the byte range of each maximal run of digits.
fn find_digit_groups(text: &str) -> Vec<Range<usize>> {
    let mut groups: Vec<Range<usize>> = Vec::new();
    for (offset, digit) in text.char_indices().filter(|&(_, c)| normalize_digit(c).is_ascii_digit()) {
        let end = offset + digit.len_utf8();
        match groups.last_mut() {
            Some(group) if group.end == offset => group.end = end,
            _ => groups.push(offset..end),
        }
    }
    groups
}

fn join_ranges(groups: &[Range<usize>]) -> Range<usize> {
    groups[0].start..groups[groups.len() - 1].end
}

fn is_formatted_number(text: &str, groups: &[Range<usize>]) -> bool {
    let range = join_ranges(groups);
    if range.len() < *LENGTHS.start() {
        return false;
    }
    let lengths: Vec<_> = groups.iter().map(|group| text[group.clone()].chars().count()).collect();
    let is_grouped = matches!(
        lengths[..],
        [4, 4, 4, 1..=4] | [4, 4, 4, 4, 1..=3] | [4, 6, 4 | 5] | [4, 4, 5] | [4, 3, 3, 3] | [8, 8] | [6, 13]
    );
    let mut separators = groups.array_windows().map(|[left, right]| &text[left.end..right.start]);
    if groups.len() > 1 && !(is_grouped && separators.all(is_group_separator)) {
        return false;
    }
    let (before, number, after) = (&text[..range.start], &text[range.clone()], &text[range.end..]);
    let digits: String = number.chars().map(normalize_digit).filter(char::is_ascii_digit).collect();
    // Issuers' prefixes that start with 2 are 22 to 27, which excludes years and timestamps.
    if !is_number(&digits) || digits.starts_with('2') && !("22".."28").contains(&&digits[..2]) {
        return false;
    }
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    let is_inside_word = before.ends_with(is_alphanumeric) || after.starts_with(is_alphanumeric);
    match is_grouped {
        // A UUID can contain four groups of digits, but only with a hexadecimal digit adjacent to them.
        true if number.contains('-') && is_inside_word => false,
        true => true,
        false => has_adjacent_card_detail(before, after),
    }
}

fn is_group_separator(separator: &str) -> bool {
    let is_allowed = |c| is_separator(c) || matches!(c, '.' | '_' | '+' | '/' | '·' | '－' | '\u{200b}');
    separator.chars().count() <= MAX_SEPARATOR_LENGTH && separator.chars().all(is_allowed)
}

fn has_adjacent_card_detail(before: &str, after: &str) -> bool {
    let start = before.char_indices().nth_back(CONTEXT_LENGTH - 1).map_or(0, |(offset, _)| offset);
    let before = normalize_context(before[start..].chars());
    let after = normalize_context(after.chars().take(CONTEXT_LENGTH));
    FOLLOWING_EXPIRY.is_match(&after)
        || PRECEDING_EXPIRY.is_match(&before)
        || LABELED_DETAIL.is_match(&after)
        || LABELED_DETAIL.is_match(&before)
}

/// Converts to lowercase with ASCII digits, and replaces each full date with a placeholder.
fn normalize_context(characters: impl Iterator<Item = char>) -> String {
    let text: String = characters.map(|c| normalize_digit(c).to_ascii_lowercase()).collect();
    FULL_DATE.replace_all(&text, "day").into_owned()
}
