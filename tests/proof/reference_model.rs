//! Model-checks the `reference` rule, which spans several payments and so lives in SQL (`apply_changes`).
//!
//! Three payments of one app share a reference. Each transaction is split at the statements between which another can
//! run, with Postgres's row locks, read-committed snapshots and unique index.

use stateright::{Checker, Model, Property};

const PAYMENT_COUNT: usize = 3;

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
struct Row {
    is_failed: bool,
    /// `released_at IS NULL`.
    is_owner: bool,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Lock {
    Share,
    Write(Row),
}

/// The open transaction of one payment.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
struct Transaction {
    locks: [Option<Lock>; PAYMENT_COUNT],
    is_transfer_pending: bool,
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
struct Database {
    committed: [Option<Row>; PAYMENT_COUNT],
    transactions: [Option<Transaction>; PAYMENT_COUNT],
    has_accepted_duplicate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Statement {
    Insert,
    Fail,
    /// An operator corrects a failed payment to succeeded.
    Correct,
    Transfer,
    Commit,
    Rollback,
}

impl Database {
    fn read_row(&self, transaction: &Transaction, index: usize) -> Option<Row> {
        match transaction.locks[index] {
            Some(Lock::Write(row)) => Some(row),
            _ => self.committed[index],
        }
    }

    /// Returns `None` if the statement has to wait for another transaction, or violates the unique index.
    fn lock_row(&self, transaction: &mut Transaction, index: usize, lock: Lock) -> Option<()> {
        let mut other_locks = self.transactions.iter().flatten().flat_map(|other| other.locks.into_iter().enumerate());
        let takes_ownership = matches!(lock, Lock::Write(Row { is_owner: true, .. }));
        let must_wait = other_locks.any(|(locked_index, held)| match held {
            Some(Lock::Write(row)) => locked_index == index || takes_ownership && row.is_owner,
            Some(Lock::Share) => locked_index == index && lock != Lock::Share,
            None => false,
        });
        let has_other_owner = self.find_owner(transaction).is_some_and(|owner| owner != index);
        (!(must_wait || takes_ownership && has_other_owner)).then(|| transaction.locks[index] = Some(lock))
    }

    fn find_owner(&self, transaction: &Transaction) -> Option<usize> {
        (0..PAYMENT_COUNT).find(|&index| self.read_row(transaction, index).is_some_and(|row| row.is_owner))
    }

    fn has_unfailed_payment(&self) -> bool {
        self.committed.iter().flatten().any(|row| !row.is_failed)
    }
}

struct ReferenceModel {
    /// False omits `transfer_released_references`, to show that the properties depend on it.
    transfers_references: bool,
}

impl Model for ReferenceModel {
    type State = Database;
    type Action = (usize, Statement);

    fn init_states(&self) -> Vec<Database> {
        vec![Database::default()]
    }

    fn actions(&self, database: &Database, actions: &mut Vec<Self::Action>) {
        for index in 0..PAYMENT_COUNT {
            let statements: &[Statement] = match (database.transactions[index], database.committed[index]) {
                (Some(Transaction { is_transfer_pending: true, .. }), _) => &[Statement::Transfer, Statement::Rollback],
                (Some(_), _) => &[Statement::Commit, Statement::Rollback],
                (None, None) => &[Statement::Insert],
                (None, Some(Row { is_failed: false, .. })) => &[Statement::Fail],
                (None, Some(Row { is_failed: true, .. })) => &[Statement::Correct],
            };
            actions.extend(statements.iter().map(|&statement| (index, statement)));
        }
    }

    fn next_state(&self, database: &Database, (index, statement): Self::Action) -> Option<Database> {
        let mut database = database.clone();
        let mut transaction = database.transactions[index].take().unwrap_or_default();
        let write = |is_failed, is_owner| Lock::Write(Row { is_failed, is_owner });
        match statement {
            Statement::Insert => {
                database.lock_row(&mut transaction, index, write(false, true))?;
                database.has_accepted_duplicate |= database.has_unfailed_payment();
            }
            Statement::Fail => {
                transaction.is_transfer_pending = self.transfers_references && database.committed[index]?.is_owner;
                database.lock_row(&mut transaction, index, write(true, false))?;
            }
            Statement::Correct => {
                let owner = database.find_owner(&transaction);
                owner.map_or(Some(()), |owner| database.lock_row(&mut transaction, owner, Lock::Share))?;
                database.lock_row(&mut transaction, index, write(false, owner.is_none()))?;
            }
            Statement::Transfer => {
                let is_unfailed =
                    |&other: &usize| database.read_row(&transaction, other).is_some_and(|row| !row.is_failed);
                if let Some(successor) = (0..PAYMENT_COUNT).find(is_unfailed) {
                    database.lock_row(&mut transaction, successor, write(false, true))?;
                }
                transaction.is_transfer_pending = false;
            }
            Statement::Commit => database.committed = std::array::from_fn(|row| database.read_row(&transaction, row)),
            Statement::Rollback => {}
        }
        let is_open = !matches!(statement, Statement::Commit | Statement::Rollback);
        database.transactions[index] = is_open.then_some(transaction);
        Some(database)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("no payment is accepted beside an unfailed one", |_, database: &Database| {
                !database.has_accepted_duplicate
            }),
            Property::always(
                "exactly one unfailed payment owns the reference, if there is any",
                |_, database: &Database| {
                    let owners: Vec<_> = database.committed.iter().flatten().filter(|row| row.is_owner).collect();
                    owners.len() == usize::from(database.has_unfailed_payment())
                        && owners.iter().all(|row| !row.is_failed)
                },
            ),
            Property::sometimes("a corrected payment does not own the reference", |_, database: &Database| {
                database.committed.contains(&Some(Row { is_failed: false, is_owner: false }))
            }),
        ]
    }
}

#[test]
fn a_reference_has_one_owner_in_every_interleaving() {
    let checker = ReferenceModel { transfers_references: true }.checker().spawn_bfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn the_model_finds_a_duplicate_without_the_transfer() {
    let checker = ReferenceModel { transfers_references: false }.checker().spawn_bfs().join();
    checker.assert_any_discovery("no payment is accepted beside an unfailed one");
}
