//! Actors outside the pipeline: the app, the operator, the vendor's asynchronous processing, and database restores.

use payonce::domain::{Action, Kind, NextAction, Operation, Status};

use super::fault_rng::HOUR;
use super::{CallInitiator, Event, Simulation};
use crate::system::build_resolution;
use crate::vendor::VendorStatus;

impl Simulation<'_> {
    pub(super) fn send_app_request(&mut self, payment_index: usize) {
        let payment = &self.payments[payment_index].system.rows[0];
        let kind = match payment.status() {
            _ if self.rng.sample_bool(10) => self.rng.choose([Kind::Refund, Kind::Capture, Kind::Cancel]),
            Status::Succeeded => Kind::Refund,
            _ if payment.next_action() == Some(NextAction::Capture) && self.rng.sample_bool(80) => Kind::Capture,
            _ => Kind::Cancel,
        };
        let amount = self.rng.choose([None, Some(30), Some(60)]).filter(|_| kind != Kind::Cancel);
        if self.prepare_system(payment_index).create_child(kind, amount) {
            self.increment_counter(kind.into());
        }
    }

    fn find_row_with_exception(&self, payment_index: usize) -> Option<usize> {
        self.payments[payment_index].system.rows.iter().rposition(|row| row.exception().is_some())
    }

    pub(super) fn schedule_operator(&mut self, payment_index: usize) {
        if !self.payments[payment_index].is_operator_scheduled && self.find_row_with_exception(payment_index).is_some()
        {
            self.payments[payment_index].is_operator_scheduled = true;
            self.increment_counter("exception");
            self.schedule_within(12 * HOUR, payment_index, Event::Operator);
        }
    }

    /// Applies a random operator action, and schedules another with a probability of 70%.
    pub(super) fn run_operator_action(&mut self, payment_index: usize) {
        let Some(row) = self.find_row_with_exception(payment_index) else {
            return self.payments[payment_index].is_operator_scheduled = false;
        };
        let (initiator, action): (_, fn(u32) -> Action) = match self.rng.sample_index(8) {
            0..2 => (CallInitiator::Worker, |_| Action::Retry),
            2 => (CallInitiator::Worker, |lease_token| Action::Recheck { lease_token }),
            3 => (CallInitiator::Worker, |_| Action::Dismiss(None)),
            _ => (CallInitiator::Operator, |lease_token| Action::Halt {
                lease_token,
                resolution: build_resolution(false),
            }),
        };
        match (self.prepare_system(payment_index).apply_operator_action(row, action), initiator) {
            (Some(Some(leased_call)), _) => self.start_task(payment_index, leased_call, initiator),
            (Some(None), CallInitiator::Operator) => self.schedule_resolution(payment_index, row),
            _ => {}
        }
        if self.rng.sample_bool(70) {
            self.schedule_within(12 * HOUR, payment_index, Event::Operator);
        }
    }

    /// Schedules the second phase of a manual resolution, which follows the vendor lookup.
    pub(super) fn schedule_resolution(&mut self, payment_index: usize, row: usize) {
        let (version, delay) =
            (self.payments[payment_index].system.rows[row].version(), self.rng.sample_delay(self.now));
        self.schedule_after(delay, payment_index, Event::Resolve { row, version });
    }

    pub(super) fn apply_resolution(&mut self, payment_index: usize, row: usize, version: u32) {
        let succeeded = self.rng.sample_bool(50);
        let system = self.prepare_system(payment_index);
        system.resolve_exception(row, succeeded, version);
        if system.rows[row].version() != version && system.rows[row].decided_by().is_some() {
            self.increment_counter("resolution");
        }
    }

    /// For each changed ledger entry, schedules zero to two delayed webhooks and possibly its next status change.
    pub(super) fn scan_ledgers(&mut self, payment_index: usize) {
        for vendor in 0..2 {
            for entry in 0..self.payments[payment_index].system.vendors[vendor].ledger.len() {
                let vendor_status = self.payments[payment_index].system.vendors[vendor].ledger[entry].vendor_status;
                let observed_statuses = &mut self.payments[payment_index].observed_statuses[vendor];
                observed_statuses.resize(observed_statuses.len().max(entry + 1), VendorStatus::Prepared);
                if std::mem::replace(&mut observed_statuses[entry], vendor_status) == vendor_status {
                    continue;
                }
                for _ in 0..self.rng.choose([0, 0, 0, 1, 2]) {
                    self.schedule_within(HOUR / 6, payment_index, Event::Webhook(vendor, entry, vendor_status));
                }
                let is_revised = match vendor_status {
                    VendorStatus::Succeeded => self.rng.sample_bool(3),
                    VendorStatus::ProvisionallyFailed => self.rng.sample_bool(80),
                    _ => false,
                };
                if is_revised {
                    self.schedule_within(48 * HOUR, payment_index, Event::CompleteEntry(vendor, entry));
                }
                if vendor_status == VendorStatus::Processing || vendor_status.is_pending() && self.rng.sample_bool(60) {
                    self.schedule_within(2 * HOUR, payment_index, Event::CompleteEntry(vendor, entry));
                }
            }
        }
    }

    pub(super) fn advance_entry(&mut self, payment_index: usize, vendor: usize, entry: usize) {
        let vendor = &mut self.payments[payment_index].system.vendors[vendor];
        let result = match vendor.ledger[entry].vendor_status {
            VendorStatus::Processing => {
                self.rng.choose([VendorStatus::Succeeded, VendorStatus::Succeeded, VendorStatus::Declined])
            }
            VendorStatus::Redirected | VendorStatus::RetryableDecline => {
                self.rng.choose([VendorStatus::Succeeded, VendorStatus::Processing, VendorStatus::Declined])
            }
            VendorStatus::Succeeded => VendorStatus::ProvisionallyFailed,
            VendorStatus::ProvisionallyFailed => VendorStatus::Recovered,
            _ => return,
        };
        vendor.complete_entry(entry, result);
        if result == VendorStatus::Recovered {
            self.increment_counter("recovery");
        }
    }

    pub(super) fn take_backup(&mut self, payment_index: usize) {
        let backup = Box::new(self.payments[payment_index].system.rows[0].clone());
        self.schedule_within(HOUR, payment_index, Event::Restore(backup));
    }

    /// A child operation that a restore loses is missing until its caller retries, so only payments without one are
    /// restored.
    pub(super) fn restore_payment(&mut self, payment_index: usize, backup: Operation) {
        if self.payments[payment_index].system.rows.len() == 1 {
            self.payments[payment_index].epoch += 1;
            self.prepare_system(payment_index).restore_backup(backup);
            self.increment_counter("restore");
        }
    }
}
