//! Formats one row of the export.

use crate::domain::{Kind, Money};
use crate::store::LedgerEntry;

pub(super) const HEADER: &str = "finalized_at,id,kind,status,correction,signed_amount,signed_minor_units,\
    requested_amount,currency,reference,customer,payment_id,app,vendor,vendor_transaction_id,failure_code,\
    decided_by_person,decided_by\r\n";

/// Returns the cells in the order of [`HEADER`].
pub(super) fn format_cells(entry: &LedgerEntry) -> [String; 18] {
    let format_amount = |amount| Money { amount, currency: entry.currency }.to_decimal_string();
    let format_text = |text: &Option<String>| escape_formulas(text.as_deref().unwrap_or_default());
    [
        entry.recorded_at.to_string(),
        entry.operation_id.to_public_id(entry.kind),
        entry.kind.to_string(),
        entry.status.clone(),
        entry.is_correction.to_string(),
        format_amount(entry.signed_amount),
        entry.signed_amount.to_string(),
        format_amount(entry.requested_amount),
        entry.currency.to_string(),
        format_text(&entry.reference),
        format_text(&entry.customer),
        entry.payment_id.to_public_id(Kind::Payment),
        escape_formulas(&entry.app),
        escape_formulas(&entry.vendor),
        format_text(&entry.vendor_transaction_id),
        entry.failure_code.clone().unwrap_or_default(),
        entry.decided_by.is_some().to_string(),
        format_text(&entry.decided_by),
    ]
}

/// Inserts an apostrophe wherever a spreadsheet could parse the start of a formula. A spreadsheet that splits at
/// semicolons or tabs ignores the CSV quoting, so a cell can also start after those.
fn escape_formulas(text: &str) -> String {
    let (mut escaped, mut is_cell_start) = (String::with_capacity(text.len()), true);
    for character in text.chars() {
        if is_cell_start && "=+-@＝＋－＠".contains(character) {
            escaped.push('\'');
        }
        let is_skipped = character.is_whitespace() || character.is_control() || "\"\u{feff}".contains(character);
        is_cell_start = ";\t\r\n".contains(character) || is_cell_start && is_skipped;
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::escape_formulas;

    #[test]
    fn no_text_can_start_a_formula() {
        let cases = [("=1+1", "'=1+1"), (" \t@SUM(A1)", " \t'@SUM(A1)"), ("a;-2", "a;'-2"), ("a\n\"+b", "a\n\"'+b")];
        for (text, expected) in cases {
            assert_eq!(escape_formulas(text), expected);
        }
        assert_eq!(escape_formulas("order-7 a@b.example x=y"), "order-7 a@b.example x=y");
    }
}
