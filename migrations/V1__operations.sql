-- Names and ids compare as bytes (COLLATE "C"): that is faster, and no library upgrade can reorder an index.
-- `request`, `attempt` and their like are JSON, kept as text since Postgres need not parse them: cast them to query them.
-- `state` is MessagePack.
-- The busy tables have no foreign keys; only the functions of V2 write them.
-- Append-only tables are vacuumed as they grow, while their new pages are in memory, and not each time they gain a fifth.

CREATE TABLE installation (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    -- Operation ids, and so the keys that vendors see, are hashes under this secret. It must never change.
    secret bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()),
    -- Set by `payonce recover`: until the second time, a new operation may have been sent at any time since the first.
    restored_to timestamptz,
    cautious_until timestamptz,
    fallbacks_checked boolean NOT NULL DEFAULT false
);
INSERT INTO installation DEFAULT VALUES;

CREATE TABLE apps (name text COLLATE "C" PRIMARY KEY);

CREATE TABLE api_keys (
    id text COLLATE "C" PRIMARY KEY,
    secret_hash bytea NOT NULL UNIQUE,
    role text NOT NULL CHECK (role IN ('app', 'operator', 'viewer')),
    name text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- Every vendor that was ever configured.
CREATE TABLE vendors (
    name text COLLATE "C" PRIMARY KEY,
    paused_by text,
    circuit text NOT NULL DEFAULT '{}',
    version integer NOT NULL DEFAULT 0
);

CREATE TABLE replicas (
    id uuid PRIMARY KEY,
    is_worker boolean NOT NULL,
    vendors text[] COLLATE "C" NOT NULL,
    seen_at timestamptz NOT NULL
);

-- Payments, captures, cancels and refunds. Half of each page is left free, and no index has a column that
-- succeeding changes, so that the update is heap-only. What never changes comes first, so that only the rest is logged.
CREATE TABLE operations (
    id uuid PRIMARY KEY,
    payment_id uuid NOT NULL,
    created_at timestamptz NOT NULL,
    amount bigint NOT NULL,
    kind text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    app text COLLATE "C" NOT NULL,
    first_vendor text COLLATE "C" NOT NULL,
    idempotency_key text,
    reference text COLLATE "C",
    customer text COLLATE "C",
    traceparent text,
    request text NOT NULL,
    -- When it failed, and so gave up its reference.
    released_at timestamptz,
    captured bigint NOT NULL,
    -- Refunded, or reserved for an open refund.
    returned bigint NOT NULL,
    version integer NOT NULL,
    status text COLLATE "C" NOT NULL,
    vendor text COLLATE "C" NOT NULL,
    -- All that changes, the attempt in flight included. The columns above repeat what SQL has to see of it.
    state bytea NOT NULL,
    CONSTRAINT money_adds_up CHECK (amount > 0 AND 0 <= returned AND returned <= captured AND captured <= amount),
    CONSTRAINT succeeded_means_taken CHECK ((captured > 0) = (kind = 'payment' AND status = 'succeeded'))
) WITH (fillfactor = 49);

-- Only the primary keys have `id` as a key column, so no plan can reach a row by id through another index.
CREATE INDEX operations_listed ON operations (app, kind, vendor, created_at) INCLUDE (id);
CREATE INDEX operations_failed ON operations (app, kind, vendor, created_at) INCLUDE (id) WHERE released_at IS NOT NULL;
CREATE UNIQUE INDEX operations_reference ON operations (reference, app, released_at) NULLS NOT DISTINCT
    WHERE reference IS NOT NULL;
CREATE INDEX operations_customer ON operations (customer, created_at) INCLUDE (id) WHERE customer IS NOT NULL;
CREATE INDEX operations_follow_ups ON operations (payment_id, created_at) WHERE kind <> 'payment';

-- Old rows may each be on a page that is not in memory. Only a bitmap scan asks the disk for many pages at once.
CREATE FUNCTION operations_by_id(ids uuid[]) RETURNS SETOF operations LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_bitmapscan = on SET enable_indexscan = off SET enable_seqscan = off AS $$
BEGIN
    -- It is 0, and must stay so, on systems that cannot.
    IF current_setting('effective_io_concurrency')::integer BETWEEN 1 AND 63 THEN
        PERFORM set_config('effective_io_concurrency', '64', true);
    END IF;
    RETURN QUERY SELECT * FROM operations WHERE id = ANY (ids);
END $$;

-- A row for each operation that is open or still watched, but for those in `fresh_sends`, so that finding work never
-- touches the settled ones. The free half of each page keeps a claim heap-only.
CREATE TABLE queue (
    -- Leads the key, so that a backlog drains from one end of it. It repeats `created_at`, so that no plan can take the
    -- key for `queue_listed`, or that for the key.
    place timestamptz NOT NULL,
    id uuid NOT NULL,
    created_at timestamptz NOT NULL,
    due_at timestamptz,
    deadline timestamptz,
    -- A replica has claimed it, and is about to commit its decision.
    held_until timestamptz,
    amount bigint NOT NULL,
    lane text COLLATE "C",
    kind text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    app text COLLATE "C" NOT NULL,
    vendor text COLLATE "C" NOT NULL,
    -- All its vendors, while it can still fall back.
    routes text[] COLLATE "C",
    PRIMARY KEY (place, id)
) WITH (fillfactor = 45, vacuum_truncate = false);

CREATE INDEX queue_due ON queue (vendor, lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX queue_deadline ON queue (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX queue_fallback ON queue (vendor, due_at) WHERE routes IS NOT NULL;
-- The expression keeps searches for work off this index, which looks as good as theirs while the table is empty.
CREATE INDEX queue_listed ON queue (status, app, kind, (vendor || ''), created_at);

-- Pending operations whose send has just been leased: one row for each batch. Nearly all have settled a moment later,
-- and so cost no row in `queue`. `enqueue_fresh_sends` moves the rest there.
CREATE TABLE fresh_sends (
    leased_at timestamptz NOT NULL DEFAULT now(),
    -- The first of their leases to end.
    deadline timestamptz NOT NULL,
    ids uuid[] NOT NULL
) WITH (toast_tuple_target = 8160, vacuum_truncate = false);

-- Without this or a key, a publication for logical replication would make every delete fail.
ALTER TABLE fresh_sends REPLICA IDENTITY FULL;

-- Append-only. The key starts with the operation's creation time so that new lines land side by side.
CREATE TABLE attempts (
    operation_created_at timestamptz NOT NULL,
    operation_id uuid NOT NULL,
    number integer NOT NULL,
    vendor_id text COLLATE "C",
    attempt text NOT NULL,
    PRIMARY KEY (operation_created_at, operation_id, number)
) WITH (autovacuum_vacuum_insert_scale_factor = 0);

-- Vendors' ids come in no order, so each costs a read of some page of this index. Their hashes take a third of the room.
CREATE INDEX attempts_vendor_id ON attempts (hashtextextended(vendor_id, 0)) WHERE vendor_id IS NOT NULL;

-- The operations that have had this id at a vendor, each once or more.
CREATE FUNCTION known_as(wanted text) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
    SELECT operation_id FROM attempts
    WHERE hashtextextended(vendor_id, 0) = hashtextextended(wanted COLLATE "C", 0) AND vendor_id = wanted
$$;

CREATE TABLE exceptions (
    id uuid PRIMARY KEY,
    operation_id uuid NOT NULL,
    payment_id uuid NOT NULL,
    opened_at timestamptz NOT NULL,
    amount bigint NOT NULL,
    is_open boolean NOT NULL,
    reason text COLLATE "C" NOT NULL,
    vendor text COLLATE "C" NOT NULL,
    assignee text COLLATE "C",
    exception text NOT NULL
);

CREATE INDEX exceptions_by_age ON exceptions (is_open, opened_at, id);
CREATE INDEX exceptions_by_amount ON exceptions (is_open, amount, id);
CREATE INDEX exceptions_by_reason ON exceptions (reason, is_open, opened_at, id);
CREATE INDEX exceptions_by_vendor ON exceptions (vendor, is_open, opened_at, id);
CREATE INDEX exceptions_by_assignee ON exceptions (assignee, is_open, opened_at, id) WHERE assignee IS NOT NULL;
CREATE INDEX exceptions_of_payment ON exceptions (payment_id);

CREATE TABLE alerts (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    kind text COLLATE "C" NOT NULL,
    subject text COLLATE "C" NOT NULL,
    message text NOT NULL,
    opened_at timestamptz NOT NULL DEFAULT now(),
    resolved_at timestamptz
);

CREATE UNIQUE INDEX alerts_open ON alerts (subject, kind) WHERE resolved_at IS NULL;
CREATE INDEX alerts_by_age ON alerts (opened_at, id);

-- The event feed, append-only. An id is the time of its commit in microseconds, or just after, and ids commit in order.
-- A row holds a few events of one commit, type and audience, which so share its index entries.
CREATE TABLE event_runs (
    first_id bigint NOT NULL,
    last_id bigint PRIMARY KEY,
    type text COLLATE "C" NOT NULL,
    -- The app that may read them; empty for the operators' events.
    audience text COLLATE "C" NOT NULL,
    -- Each event's operation, and its state as it was then. An alert's has neither.
    operation_ids uuid[] NOT NULL,
    states bytea[] NOT NULL,
    -- The exception or alert. Its event is alone in its row.
    detail text
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_insert_scale_factor = 0);

CREATE INDEX event_runs_by_type ON event_runs (type, audience, last_id) INCLUDE (first_id);
CREATE SEQUENCE last_event_id;

-- What vendors have told us unasked. The key makes a repeat harmless.
CREATE TABLE vendor_webhooks (
    id uuid NOT NULL UNIQUE,
    -- Null if it matched no operation.
    operation_id uuid,
    received_at timestamptz NOT NULL,
    vendor text COLLATE "C" NOT NULL,
    event_id text COLLATE "C" NOT NULL,
    event_type text NOT NULL,
    vendor_id text COLLATE "C",
    kind text COLLATE "C",
    summary text NOT NULL,
    report text,
    PRIMARY KEY (vendor, event_id)
);

CREATE INDEX vendor_webhooks_unmatched ON vendor_webhooks (received_at, id) WHERE operation_id IS NULL;
