//! Parses a mapped vendor's responses. A status or error code that the mapping does not list is ambiguous.

use std::borrow::Cow;

use http::StatusCode;
use serde_json::Value;

use super::mapping::{AdviceMapping, ErrorMapping, ResultMapping, SearchMapping, Statuses};
use super::{AmountCodec, Endpoint};
use crate::connectors::VendorRequest;
use crate::connectors::amount::build_success_result;
use crate::connectors::connector::LookupResult;
use crate::connectors::http_message::Response;
use crate::connectors::json::{self, Pointer};
use crate::domain::{Advice, CallResult, Decline, Evidence, NotSentReason, VendorAction};

pub(super) struct ResponseParser {
    pub amount_codec: AmountCodec,
    pub result: ResultMapping,
    pub errors: ErrorMapping,
    pub advice: AdviceMapping,
}

/// The error fields of a response.
struct VendorError<'a> {
    code: Option<Cow<'a, str>>,
    message: Option<Cow<'a, str>>,
}

impl ResponseParser {
    pub fn parse_response(&self, endpoint: &Endpoint, request: &VendorRequest, response: &Response) -> CallResult {
        let (errors, error) = (&self.errors, self.extract_error(response));
        let result =
            self.parse_matching_result(endpoint.mapping.result.resolve(&response.json), endpoint, request, response);
        // A gateway error or a conflict is never terminal, regardless of the body.
        let can_be_terminal = response.status.is_success() || response.is_request_error();
        let describe_error = || response.describe_error(error.code.as_deref(), error.message.as_deref());
        let evidence = match (result, error.code.as_deref()) {
            (_, Some(code)) if errors.ambiguous.contains(code) => Evidence::Ambiguous,
            (Some(CallResult { evidence: Evidence::Declined { vendor_transaction_id, decline }, .. }), Some(_))
                if decline.code.is_none() =>
            {
                Evidence::Declined {
                    vendor_transaction_id,
                    decline: self.build_decline(error.code.as_deref(), error.message.as_deref()),
                }
            }
            (Some(call_result), code)
                if code.is_none_or(|code| self.is_consistent_with_error(&call_result.evidence, code)) =>
            {
                return call_result;
            }
            (Some(_), _) => Evidence::Ambiguous,
            (None, Some(code)) if can_be_terminal && errors.declined.contains(code) => Evidence::Declined {
                vendor_transaction_id: None,
                decline: self.build_decline(Some(code), error.message.as_deref()),
            },
            (None, Some(code)) if can_be_terminal && errors.rejected.contains(code) => {
                Evidence::Rejected { message: describe_error() }
            }
            (None, Some(code)) if errors.rejected_on_first_send.contains(code) => {
                let is_first_send = !request.may_have_executed;
                if can_be_terminal && is_first_send {
                    Evidence::Rejected { message: describe_error() }
                } else {
                    Evidence::Ambiguous
                }
            }
            (None, Some(code)) if let Some(reason) = self.find_not_sent_reason(code) => Evidence::NotSent(reason),
            (None, Some(_)) if errors.rejected_http_statuses.contains(&response.status.as_u16()) => {
                Evidence::Rejected { message: describe_error() }
            }
            (None, _) => response.classify_status(),
        };
        CallResult::with_detail(evidence, describe_error())
    }

    pub fn parse_lookup_response(
        &self,
        endpoint: &Endpoint,
        request: &VendorRequest,
        response: &Response,
    ) -> CallResult {
        let result =
            self.parse_matching_result(endpoint.mapping.result.resolve(&response.json), endpoint, request, response);
        result.unwrap_or_else(|| self.classify_lookup_error(response, response.status == StatusCode::NOT_FOUND))
    }

    pub fn parse_search_page(
        &self,
        endpoint: &Endpoint,
        search: &SearchMapping,
        request: &VendorRequest,
        response: &Response,
    ) -> LookupResult {
        let results = match search.results.resolve(&response.json) {
            Value::Array(results) if response.status.is_success() => results.as_slice(),
            // Some vendors omit an empty list.
            Value::Null
                if response.status.is_success()
                    && response.json.is_object()
                    && self.extract_error(response).code.is_none() =>
            {
                &[]
            }
            _ => return LookupResult::Complete(self.classify_lookup_error(response, false)),
        };
        let matches_operation = |result: &&Value| {
            endpoint.mapping.extract_operation_id(result).is_some_and(|(_, id)| id == request.operation_id)
        };
        let mut matching_results = results.iter().filter(matches_operation);
        let cursor =
            search.next_page.as_ref().and_then(|next_page| json::to_string(next_page.cursor.resolve(&response.json)));
        LookupResult::Complete(match (matching_results.next(), matching_results.next(), cursor) {
            (None, _, Some(cursor)) => return LookupResult::NextPage(cursor),
            (None, _, None) => CallResult::new(Evidence::NotFound),
            (Some(result), None, _) => self
                .parse_matching_result(result, endpoint, request, response)
                .unwrap_or_else(|| self.classify_lookup_error(response, false)),
            _ => {
                CallResult::with_detail(Evidence::Ambiguous, "The vendor has several results with this operation's id.")
            }
        })
    }

    /// Classifies a lookup response that has no result object. Its error refers to the lookup itself, so it is never a
    /// decline.
    fn classify_lookup_error(&self, response: &Response, status_means_not_found: bool) -> CallResult {
        let error = self.extract_error(response);
        let evidence = match error.code.as_deref() {
            Some(code) if self.errors.not_found.contains(code) => return CallResult::new(Evidence::NotFound),
            Some(code) if let Some(reason) = self.find_not_sent_reason(code) => Evidence::NotSent(reason),
            _ if status_means_not_found => return CallResult::new(Evidence::NotFound),
            _ => response.classify_status(),
        };
        CallResult::with_detail(evidence, response.describe_error(error.code.as_deref(), error.message.as_deref()))
    }

    /// Parses a result object. Returns `None` if its status is missing or is not in `statuses`.
    pub fn parse_result(&self, result: &Value, statuses: &Statuses) -> Option<CallResult> {
        let (pointers, status) = (&self.result, json::to_text(self.result.status.resolve(result))?);
        let vendor_transaction_id = json::to_string(pointers.id.resolve(result));
        if statuses.succeeded.contains(&status) {
            let (amount, currency) = (pointers.amount.resolve(result), pointers.currency.resolve(result).as_str());
            return Some(match (vendor_transaction_id, currency) {
                (Some(vendor_transaction_id), Some(currency)) if !amount.is_null() => CallResult {
                    capture_before: pointers
                        .capture_before
                        .as_ref()
                        .and_then(|pointer| json::parse_timestamp(pointer.resolve(result))),
                    ..build_success_result(
                        vendor_transaction_id,
                        self.amount_codec.parse_amount(amount, currency),
                        amount,
                        currency,
                    )
                },
                _ => {
                    CallResult::with_detail(Evidence::Ambiguous, "The successful result has no id, amount or currency.")
                }
            });
        }
        if statuses.processing.contains(&status) {
            let redirect_url = extract_text(pointers.redirect_url.as_ref(), result).map(Cow::into_owned);
            return Some(CallResult::new(
                match (vendor_transaction_id, extract_text(pointers.action_type.as_ref(), result)) {
                    (Some(vendor_transaction_id), Some(kind)) if redirect_url.is_none() => {
                        let details = pointers
                            .action_details
                            .as_ref()
                            .map(|pointer| pointer.resolve(result).clone())
                            .unwrap_or_default();
                        Evidence::ActionRequired {
                            vendor_transaction_id,
                            action: VendorAction { kind: kind.into(), details },
                        }
                    }
                    (vendor_transaction_id, _) => Evidence::Processing { vendor_transaction_id, redirect_url },
                },
            ));
        }
        statuses.declined.contains(&status).then(|| {
            let code = extract_text(pointers.decline_code.as_ref(), result);
            let evidence =
                Evidence::Declined { vendor_transaction_id, decline: self.build_decline(code.as_deref(), None) };
            CallResult::with_detail(evidence, code.unwrap_or(status))
        })
    }

    /// Parses the result object of `response`, if any. It is ambiguous unless it belongs to `request` and is consistent
    /// with the HTTP status.
    fn parse_matching_result(
        &self,
        result: &Value,
        endpoint: &Endpoint,
        request: &VendorRequest,
        response: &Response,
    ) -> Option<CallResult> {
        let Some(call_result) = self.parse_result(result, &endpoint.statuses) else {
            // An id means that a transaction exists at the vendor, so an accompanying error cannot prove that nothing
            // was executed.
            let status =
                json::to_text(self.result.status.resolve(result)).filter(|_| !self.result.id.resolve(result).is_null());
            return status
                .map(|status| CallResult::with_detail(Evidence::Ambiguous, format!("Unrecognized status: {status}")));
        };
        let is_decline = matches!(call_result.evidence, Evidence::Declined { .. });
        if !(response.status.is_success() || is_decline && matches!(response.status.as_u16(), 400 | 402 | 422)) {
            let is_error_without_id = is_decline && self.result.id.resolve(result).is_null();
            return (!is_error_without_id).then(|| {
                CallResult::with_detail(
                    Evidence::Ambiguous,
                    "The response contains a result but has an HTTP error status.",
                )
            });
        }
        // The response to a capture or cancel can contain `payment.id` instead of `operation_id`.
        let matches_operation = |id| id == request.operation_id || id == request.payment.id;
        if endpoint.mapping.extract_operation_id(result).is_some_and(|(_, id)| !matches_operation(id)) {
            return Some(CallResult::with_detail(Evidence::Ambiguous, "The result belongs to a different operation."));
        }
        Some(call_result)
    }

    /// Whether `evidence` is consistent with the error `code`. Some vendors include a code in every response.
    fn is_consistent_with_error(&self, evidence: &Evidence, code: &str) -> bool {
        let is_failure_code = [&self.errors.declined, &self.errors.rejected, &self.errors.rejected_on_first_send]
            .iter()
            .any(|codes| codes.contains(code));
        !is_failure_code || matches!(evidence, Evidence::Declined { .. } | Evidence::Ambiguous)
    }

    fn extract_error<'a>(&self, response: &'a Response) -> VendorError<'a> {
        let ErrorMapping { code, message, .. } = &self.errors;
        VendorError {
            code: extract_text(code.as_ref(), &response.json),
            message: extract_text(message.as_ref(), &response.json),
        }
    }

    fn find_not_sent_reason(&self, code: &str) -> Option<NotSentReason> {
        let lists = [(&self.errors.throttled, NotSentReason::Throttled), (&self.errors.setup, NotSentReason::Setup)];
        lists.into_iter().find(|(codes, _)| codes.contains(code)).map(|(_, reason)| reason)
    }

    fn build_decline(&self, code: Option<&str>, message: Option<&str>) -> Decline {
        let lists = [
            (&self.advice.never_retry, Advice::NeverRetry),
            (&self.advice.needs_customer, Advice::NeedsCustomer),
            (&self.advice.retry_later, Advice::RetryLater),
        ];
        let advice = lists.into_iter().find(|(codes, _)| code.is_some_and(|code| codes.contains(code)));
        Decline {
            code: code.map(String::from),
            message: message.map(String::from),
            advice: advice.map(|(_, advice)| advice),
        }
    }
}

fn extract_text<'a>(pointer: Option<&Pointer>, document: &'a Value) -> Option<Cow<'a, str>> {
    json::to_text(pointer?.resolve(document))
}
