-- Renames objects to standard terms, and replaces every function that depended on a table's row type.
--
-- A replica of an earlier release fails on its next write, because the functions that it calls no longer exist. It
-- commits each attempt before the vendor call, so it sends nothing more and appends no more events.

DROP FUNCTION accept, save, publish, conclude, signal, reads_committed, hold, lock_due, enqueue_fresh_sends,
    is_reference_held, known_as, operations_by_id;
DROP TYPE state_change;

ALTER TABLE operations RENAME returned TO refunded_or_reserved;
ALTER TABLE operations RENAME CONSTRAINT money_adds_up TO amount_bounds_check;
ALTER TABLE operations RENAME CONSTRAINT succeeded_means_taken TO captured_status_check;
ALTER INDEX operations_follow_ups RENAME TO operations_children;
ALTER INDEX operations_follow_up_keys RENAME TO operations_child_keys;

ALTER TABLE queue RENAME place TO sort_key;
ALTER TABLE queue RENAME held_until TO claimed_until;

ALTER TABLE fresh_sends RENAME TO in_flight_batches;
ALTER TABLE in_flight_batches RENAME ids TO operation_ids;

ALTER TABLE attempts RENAME vendor_id TO vendor_transaction_id;
ALTER INDEX attempts_vendor_id RENAME TO attempts_vendor_transaction_id;
ALTER TABLE vendor_webhooks RENAME vendor_id TO vendor_transaction_id;

-- The event feed, append-only. An id is the time of its commit in microseconds, or just after, and ids commit in order.
CREATE TABLE events (
    id bigint NOT NULL,
    -- Null if the id is the time. Ids never decrease, so after a clock jump they run ahead of the time.
    created_at timestamptz,
    -- Null for an alert's event, as is `state`.
    operation_id uuid,
    type text COLLATE "C" NOT NULL,
    -- The app that may read the event, or empty for an event that is only for operators.
    audience text COLLATE "C" NOT NULL,
    -- The operation's state at the time of the event.
    state bytea,
    -- JSON: the exception, the alert, or the totals of a child operation's payment.
    detail text
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_insert_scale_factor = 0);

-- No earlier release can commit an event after this lock.
LOCK event_runs;
INSERT INTO events (id, operation_id, type, audience, state, detail)
SELECT generate_series(first_id, last_id), unnest(operation_ids), type, audience, unnest(states), detail
FROM event_runs ORDER BY last_id;
DROP TABLE event_runs;
ALTER TABLE events ADD PRIMARY KEY (id);
CREATE INDEX events_by_type ON events (type, audience, id);

ALTER TABLE webhook_endpoints RENAME holder TO lease_token;
ALTER TABLE webhook_endpoints RENAME held_until TO locked_until;
ALTER TABLE webhook_endpoints RENAME failures_in_a_row TO consecutive_failures;
ALTER TABLE webhook_retries RENAME tries TO attempt_count;
ALTER TABLE webhook_deliveries RENAME next_try_at TO next_attempt_at;
ALTER TABLE installation RENAME cautious_until TO recovery_ends_at;

-- A release can run on this database if its newest migration has at least this version. A migration that breaks the
-- previous release must raise it.
ALTER TABLE installation ADD min_compatible_version integer NOT NULL DEFAULT 8;

-- `api`, `system` or `import`. The only operation without an idempotency key is the cancel of an expiring authorization.
ALTER TABLE operations ADD source text COLLATE "C" NOT NULL DEFAULT 'api';
UPDATE operations SET source = 'system' WHERE kind <> 'payment' AND idempotency_key IS NULL;

-- Append-only: one row for each time that an operation became final or was corrected. It has no customer data.
CREATE TABLE ledger_entries (
    recorded_at timestamptz NOT NULL,
    event_id bigint NOT NULL,
    -- The change in the money collected: negative for a refund, and zero for a failure, a cancel or an authorization.
    signed_amount bigint NOT NULL,
    requested_amount bigint NOT NULL,
    operation_id uuid NOT NULL,
    payment_id uuid NOT NULL,
    is_correction boolean NOT NULL,
    kind text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    app text COLLATE "C" NOT NULL,
    vendor text COLLATE "C" NOT NULL,
    vendor_transaction_id text COLLATE "C",
    failure_code text COLLATE "C",
    decided_by text COLLATE "C",
    -- The only index, because every payment writes it. A query for all apps merges one range of each.
    PRIMARY KEY (app, recorded_at, event_id)
) WITH (autovacuum_vacuum_insert_scale_factor = 0);

-- Unfinished data migrations. `payonce migrate` runs each in batches after the schema has committed.
CREATE TABLE backfills (
    name text COLLATE "C" PRIMARY KEY,
    -- The keys up to `cursor` are done. Those after `last_key` are written by the release that added the backfill.
    cursor bigint NOT NULL,
    last_key bigint NOT NULL
);

INSERT INTO backfills (name, cursor, last_key)
SELECT 'ledger_entries', 0, max(id) FROM events HAVING max(id) IS NOT NULL;
