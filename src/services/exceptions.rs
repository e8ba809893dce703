//! Reads the exception queue, and applies operators' commands to one exception or to many.

use super::bulk::{BulkAction, run_bulk_action};
use super::operator_commands::OperatorCommandRunner;
use super::{Error, OperatorCommand, Result};
use crate::domain::{Action, ExceptionId, Input, Name, Reason, Timestamp, TransitionError, compute_transition};
use crate::pipeline::Pipeline;
use crate::store::{ExceptionFilter, ExceptionOrder, ExceptionStore, Page, Store, StoredException};

const BULK_PAGE_SIZE: u32 = 200;

/// The commands that an exception would accept now.
#[derive(Clone, Copy, Debug)]
pub struct AllowedActions {
    pub can_recheck: bool,
    pub can_retry: bool,
    pub can_dismiss: bool,
    pub retry_until: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct BulkOutcome {
    pub done_count: usize,
    pub failures: Vec<(ExceptionId, Error)>,
    /// Set if the time limit was reached.
    pub resume_after: Option<ExceptionId>,
}

/// The exceptions that a bulk command applies to.
pub enum ExceptionSelection {
    Ids(Vec<ExceptionId>),
    /// The open exceptions that match, oldest first.
    Filter(ExceptionFilter),
}

pub struct ExceptionService {
    exceptions: ExceptionStore,
    pipeline: Pipeline,
    runner: OperatorCommandRunner,
}

impl ExceptionService {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        Self {
            exceptions: store.exceptions.clone(),
            pipeline: pipeline.clone(),
            runner: OperatorCommandRunner::new(store, pipeline),
        }
    }

    pub async fn get_exception(&self, id: ExceptionId) -> Result<StoredException> {
        self.exceptions.get_exception(id).await?.ok_or_else(|| Error::not_found("exception", id))
    }

    pub async fn list_exceptions(
        &self,
        filter: &ExceptionFilter,
        order: ExceptionOrder,
        after: Option<ExceptionId>,
        limit: u32,
    ) -> Result<Page<StoredException>> {
        Ok(self.exceptions.list_exceptions(filter, order, after, limit).await?)
    }

    pub async fn count_open_exceptions(&self) -> Result<Vec<(Reason, i64)>> {
        Ok(self.exceptions.count_open_exceptions().await?)
    }

    /// Tries each transition without committing it, so that no page duplicates the domain's rules.
    pub async fn get_allowed_actions(&self, stored: &StoredException) -> Result<AllowedActions> {
        let aggregate = self.pipeline.reader.find_aggregate((&stored.operation).into()).await?;
        let aggregate = aggregate.ok_or_else(|| Error::not_found("operation", stored.operation.public_id()))?;
        let context = self.pipeline.executor.build_context(&aggregate);
        let is_allowed = |action| {
            let input = Input::Operator { name: Name::default(), exception: stored.exception.id, action };
            // A command waits for a lookup in flight.
            matches!(
                compute_transition(aggregate.operation(), &input, context),
                Ok(_) | Err(TransitionError::LookupInFlight)
            )
        };
        Ok(AllowedActions {
            can_recheck: is_allowed(Action::Recheck { lease_token: 0 }),
            can_retry: is_allowed(Action::Retry),
            can_dismiss: is_allowed(Action::Dismiss(None)),
            retry_until: aggregate.operation().retry_until(context.capabilities),
        })
    }

    /// Returns the exception after the command.
    pub async fn apply_command(
        &self,
        operator: &Name,
        id: ExceptionId,
        command: OperatorCommand,
    ) -> Result<StoredException> {
        let command = command.validate()?;
        self.runner.run_command(operator, self.get_exception(id).await?, command).await?;
        self.get_exception(id).await
    }

    /// Applies the guards of [`Self::apply_command`] to each exception, and skips what needs an individual review.
    pub async fn apply_bulk_command(
        &self,
        operator: &Name,
        selection: ExceptionSelection,
        after: Option<ExceptionId>,
        command: OperatorCommand,
    ) -> Result<BulkOutcome> {
        let action = BulkCommand { service: self, operator, selection, command: command.validate_for_bulk()? };
        let mut outcome = BulkOutcome::default();
        let record_output = |id, result: Result<()>| {
            match result {
                Ok(()) => outcome.done_count += 1,
                Err(error) => outcome.failures.push((id, error)),
            }
            Ok(())
        };
        let resume_after = run_bulk_action(&action, after, record_output).await?;
        Ok(BulkOutcome { resume_after, ..outcome })
    }
}

struct BulkCommand<'a> {
    service: &'a ExceptionService,
    operator: &'a Name,
    selection: ExceptionSelection,
    command: OperatorCommand,
}

impl BulkAction for BulkCommand<'_> {
    type Id = ExceptionId;
    type Item = ExceptionId;
    type Output = Result<()>;

    /// Rechecks and resolutions call the vendor.
    const CONCURRENCY: usize = 16;

    async fn list_items(&self, after: Option<ExceptionId>) -> Result<Page<ExceptionId>> {
        match &self.selection {
            ExceptionSelection::Ids(ids) => {
                let start = ids.iter().position(|id| Some(*id) == after).map_or(0, |index| index + 1);
                Ok(Page { items: ids[start..].to_vec(), has_more: false })
            }
            ExceptionSelection::Filter(filter) => {
                let filter = ExceptionFilter { is_open: Some(true), ..filter.clone() };
                let page = self.service.list_exceptions(&filter, ExceptionOrder::Oldest, after, BULK_PAGE_SIZE).await?;
                Ok(Page {
                    items: page.items.iter().map(|stored| stored.exception.id).collect(),
                    has_more: page.has_more,
                })
            }
        }
    }

    fn get_id(id: &ExceptionId) -> ExceptionId {
        *id
    }

    async fn process_item(&self, id: ExceptionId) -> Result<()> {
        let stored = self.service.get_exception(id).await?;
        if matches!(self.command, OperatorCommand::Dismiss(_)) && stored.exception.reason.is_conflict() {
            let message =
                "The vendor's report conflicts with our record, so this exception must be reviewed by itself.";
            return Err(TransitionError::InvalidState(message).into());
        }
        self.service.runner.run_command(self.operator, stored, self.command.clone()).await
    }
}
