//! Validates an operator's command, and runs it on one exception.

use std::time::{Duration, Instant};

use super::bulk::TIME_LIMIT;
use super::transaction_claims::{TransactionClaims, validate_transaction_id};
use super::{Error, Result};
use crate::domain::{Action, Input, ManualResolution, Name, Operation, TransitionError, masking};
use crate::pipeline::{Command, CommandResult, Pipeline, WriteRequest};
use crate::store::{Store, StoredException};

const MAX_NOTE_LENGTH: usize = 2000;
const MAX_ASSIGNEE_LENGTH: usize = 255;
const MAX_RESOLUTION_ATTEMPTS: usize = 3;
const LOOKUP_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub enum OperatorCommand {
    Assign(Option<String>),
    Note(String),
    Recheck,
    Retry,
    Resolve(ManualResolution),
    Dismiss(Option<String>),
}

impl OperatorCommand {
    /// Trims the operator's text, checks its length, and masks card numbers and API keys in it.
    pub(super) fn validate(self) -> Result<Self> {
        let sanitize_optional = |param, text: Option<String>, max_length| {
            text.filter(|text| !text.trim().is_empty()).map(|text| sanitize_text(param, &text, max_length)).transpose()
        };
        Ok(match self {
            Self::Assign(assignee) => Self::Assign(sanitize_optional("assignee", assignee, MAX_ASSIGNEE_LENGTH)?),
            Self::Note(note) => Self::Note(sanitize_text("note", &note, MAX_NOTE_LENGTH)?),
            Self::Dismiss(note) => Self::Dismiss(sanitize_optional("note", note, MAX_NOTE_LENGTH)?),
            Self::Resolve(resolution) => {
                let vendor_transaction_id =
                    resolution.vendor_transaction_id.map(|id| id.trim().to_owned()).filter(|id| !id.is_empty());
                vendor_transaction_id.as_deref().map_or(Ok(()), validate_transaction_id)?;
                let note = sanitize_text("note", &resolution.note, MAX_NOTE_LENGTH)?;
                Self::Resolve(ManualResolution { note, vendor_transaction_id, ..resolution })
            }
            Self::Recheck | Self::Retry => self,
        })
    }

    pub(super) fn validate_for_bulk(self) -> Result<Self> {
        match self.validate()? {
            Self::Resolve(ManualResolution { vendor_transaction_id: Some(_), .. }) => Err(Error::invalid_field(
                "vendor_transaction_id",
                "belongs to one operation, so a bulk action cannot have it",
            )),
            Self::Resolve(ManualResolution { override_vendor: true, .. }) => Err(Error::invalid_field(
                "override_vendor",
                "is not allowed in a bulk action: review each exception by itself",
            )),
            command => Ok(command),
        }
    }
}

fn sanitize_text(param: &str, text: &str, max_length: usize) -> Result<String> {
    let text = text.trim().replace("\r\n", "\n");
    if text.is_empty() || text.chars().count() > max_length || text.contains('\0') {
        return Err(Error::invalid_field(param, format!("must be text of 1 to {max_length} characters")));
    }
    Ok(masking::mask_secrets(&text))
}

#[derive(Clone)]
pub(super) struct OperatorCommandRunner {
    claims: TransactionClaims,
    pipeline: Pipeline,
}

impl OperatorCommandRunner {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        Self { claims: TransactionClaims::new(store, pipeline), pipeline: pipeline.clone() }
    }

    /// Runs to completion even if the caller disconnects.
    pub async fn run_command(&self, operator: &Name, target: StoredException, command: OperatorCommand) -> Result<()> {
        let execution = CommandExecution { runner: self.clone(), operator: operator.clone(), target };
        let task = self.pipeline.tracker.spawn(async move { execution.execute_command(command).await });
        task.await.unwrap_or(Err(Error::Internal))
    }
}

struct CommandExecution {
    runner: OperatorCommandRunner,
    operator: Name,
    target: StoredException,
}

impl CommandExecution {
    async fn execute_command(&self, command: OperatorCommand) -> Result<()> {
        match command {
            OperatorCommand::Assign(assignee) => {
                self.commit_action(Action::Assign(assignee.map(Name::from))).await.map(drop)
            }
            OperatorCommand::Note(note) => self.commit_action(Action::Note(note)).await.map(drop),
            OperatorCommand::Retry => self.commit_action(Action::Retry).await.map(drop),
            OperatorCommand::Dismiss(note) => self.commit_action(Action::Dismiss(note)).await.map(drop),
            OperatorCommand::Recheck => {
                self.query_vendor(|lease_token| Action::Recheck { lease_token }).await.map(drop)
            }
            OperatorCommand::Resolve(resolution) => match &resolution.vendor_transaction_id {
                Some(transaction_id) => {
                    let resolve = self.resolve_exception(&resolution);
                    self.runner.claims.run_with_claim(None, &self.target.operation, transaction_id, resolve).await
                }
                None => self.resolve_exception(&resolution).await,
            },
        }
    }

    async fn commit_action(&self, action: Action) -> Result<CommandResult> {
        let input = Input::Operator { name: self.operator.clone(), exception: self.target.exception.id, action };
        self.runner
            .pipeline
            .writer
            .try_commit(WriteRequest::for_operation(&self.target.operation, Command::Apply(input)))
            .await
    }

    /// Commits an action that leases a lookup, makes the lookup, and returns the updated operation.
    async fn query_vendor(&self, build_action: impl Fn(u32) -> Action) -> Result<Operation> {
        let (workers, operation) = (&self.runner.pipeline.workers, &self.target.operation);
        let deadline = Instant::now() + TIME_LIMIT;
        let reservation = workers.reserve_priority_call(operation.vendor(), operation.into()).await;
        let lease_commit = loop {
            match self.commit_action(build_action(reservation.lease.lease_token)).await {
                // A background lookup completes within its timeout, so it does not fail the request.
                Err(Error::Transition(TransitionError::LookupInFlight)) if Instant::now() < deadline => {
                    tokio::time::sleep(LOOKUP_POLL_INTERVAL).await;
                }
                commit => break commit,
            }
        };
        Ok(workers.run_single_call(reservation, lease_commit).await?.1.into_operation())
    }

    async fn resolve_exception(&self, resolution: &ManualResolution) -> Result<()> {
        for _ in 0..MAX_RESOLUTION_ATTEMPTS {
            let operation =
                self.query_vendor(|lease_token| Action::Halt { lease_token, resolution: resolution.clone() }).await?;
            if operation.exception().is_none_or(|open| open.id != self.target.exception.id) {
                // The lookup has settled the operation, or opened a more severe exception.
                let agrees = operation.execution_status() == resolution.status();
                return Ok(agrees.ok_or_else(|| resolution.build_conflict_error(operation.last_vendor_outcome()))?);
            }
            match self
                .commit_action(Action::Resolve { resolution: resolution.clone(), version: operation.version() })
                .await
            {
                Err(Error::Transition(TransitionError::VersionConflict | TransitionError::LookupInFlight)) => {}
                commit => return commit.map(drop),
            }
        }
        Err(TransitionError::VersionConflict.into())
    }
}
