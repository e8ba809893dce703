//! The vendor checks and request previews of `payonce check`. They move no money.

use std::fmt::Write;

use http::HeaderValue;

use super::http_message::{HttpRequest, Response};
use super::sanitizer::MASK;
use super::{Vendor, VendorRequest};
use crate::domain::{CallResult, Evidence, Kind, PaymentRequest, Step};

impl Vendor {
    /// Tests the base URL and the credentials. Both `Ok` and `Err` contain a description of the result.
    pub async fn check_connection(&self) -> Result<String, String> {
        let params = self.build_sample_params(true);
        let request = VendorRequest::build_sample_payment(&self.name, &params);
        let (has_passed, call_result) = if let Some(probe) = self.probe.clone() {
            match self.transport.send_request(probe, None, self.compute_deadline()).await {
                Ok(response) if response.status.is_success() => return self.check_account(response).await,
                Ok(response) => (false, response.add_metadata(self.connector.parse_response(&request, &response))),
                Err(call_result) => (false, call_result),
            }
        } else {
            let request = request.with_transaction_id("payonce_check");
            if !self.connector.can_look_up(&request) {
                return Ok("not tried: the vendor has no lookup, and mapping.check_path is not set".into());
            }
            let call_result = self.fetch_lookup_pages(&request, None).await;
            (call_result.evidence == Evidence::NotFound, call_result)
        };
        let CallResult { http_status, detail, .. } = self.sanitize_result(call_result);
        let detail = detail.unwrap_or_else(|| "The vendor returned an unexpected response.".into());
        match http_status {
            _ if has_passed => Ok("the vendor responds to a lookup, and does not reject the credentials".into()),
            Some(status) => Err(format!("HTTP {status}: {detail}")),
            None => Err(detail),
        }
    }

    /// Fails if the vendor reports that the account cannot charge. Passes if the API key may not read the account.
    async fn check_account(&self, probe_response: Response) -> Result<String, String> {
        let response = match self.connector.build_account_request() {
            Some(http_request) => self.transport.send_request(http_request, None, self.compute_deadline()).await.ok(),
            None => Some(probe_response),
        };
        match response.filter(|response| response.status.is_success()) {
            Some(response) if let Some(problem) = self.connector.find_account_problem(&response.json) => {
                Err(problem.into())
            }
            Some(_) => Ok("the vendor accepts the credentials".into()),
            None => Ok("the vendor accepts the credentials; the account's status could not be read".into()),
        }
    }

    /// Formats the HTTP requests for a sample of each operation kind, with secrets masked.
    pub fn preview_requests(&self) -> String {
        let params = [true, false].map(|capture| self.build_sample_params(capture));
        let [charge, authorization] =
            params.each_ref().map(|params| VendorRequest::build_sample_payment(&self.name, params));
        let mut output = String::new();
        for (title, request) in [
            ("charge", charge),
            ("authorize", authorization),
            ("capture", authorization.build_sample_child(Kind::Capture)),
            ("cancel", authorization.build_sample_child(Kind::Cancel)),
            ("refund", charge.build_sample_child(Kind::Refund)),
        ] {
            if let Err(unsupported) = self.validate(&request) {
                let _ = writeln!(output, "# {title}: rejected at intake. {unsupported}\n");
                continue;
            }
            if self.connector.is_two_step(&request) {
                let title = format!("{title}, {}", Step::Prepare);
                self.write_preview(&mut output, &title, self.prepare_request(&request).http_request.ok());
            }
            let request = request.with_transaction_id("VENDOR_ID");
            self.write_preview(&mut output, title, self.prepare_request(&request).http_request.ok());
            let lookup_request = self.connector.build_lookup_request(&request, None);
            self.write_preview(&mut output, &format!("{title}, lookup"), lookup_request);
        }
        output
    }

    fn write_preview(&self, output: &mut String, title: &str, http_request: Option<HttpRequest>) {
        let Some(http_request) = http_request else { return };
        let _ = writeln!(output, "# {title}\n{} {}", http_request.method, http_request.url);
        for (name, value) in &self.transport.build_headers(&http_request, HeaderValue::from_static(MASK)) {
            let value = self.sanitizer.sanitize_text(&String::from_utf8_lossy(value.as_bytes()));
            let _ = writeln!(output, "{name}: {value}");
        }
        if !http_request.body.is_empty() {
            let _ = writeln!(output, "\n{}", self.sanitizer.mask_secrets(&String::from_utf8_lossy(&http_request.body)));
        }
        output.push('\n');
    }

    fn build_sample_params(&self, capture: bool) -> PaymentRequest {
        PaymentRequest {
            customer: Some("CUSTOMER".into()),
            reference: Some("order-1".into()),
            capture: Some(capture),
            ..PaymentRequest::new(2000, self.sample_currency, "PAYMENT_METHOD".into())
        }
    }
}
