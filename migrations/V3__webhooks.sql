-- Outgoing webhooks. Settling a payment writes nothing here: each endpoint follows the event feed with a cursor.

CREATE TABLE webhook_endpoints (
    id uuid PRIMARY KEY,
    -- Null for the operators' endpoints.
    app text COLLATE "C",
    url text NOT NULL,
    -- Empty for all that its owner may read.
    types text[] COLLATE "C" NOT NULL,
    headers text NOT NULL,
    secrets text NOT NULL,
    created_at timestamptz NOT NULL,
    -- The row stays for as long as its deliveries are in the log.
    deleted_at timestamptz,
    -- Raised by each change that the holder of the lease must learn of.
    version integer NOT NULL DEFAULT 0,
    -- Each event up to this one was delivered, was given up on, or is in webhook_retries.
    cursor bigint NOT NULL,
    -- Where the next holder moves the cursor back to, for a redelivery.
    rewind_to bigint,
    holder uuid,
    -- The end of the lease or, with no holder, of a pause that the receiver is given.
    held_until timestamptz,
    failures_in_a_row integer NOT NULL DEFAULT 0,
    has_alert boolean NOT NULL DEFAULT false
) WITH (fillfactor = 50);

CREATE INDEX webhook_endpoints_of_app ON webhook_endpoints (app, created_at, id);

-- Only events that failed, or that someone asked for again.
CREATE TABLE webhook_retries (
    endpoint_id uuid NOT NULL REFERENCES webhook_endpoints ON DELETE CASCADE,
    event_id bigint NOT NULL,
    due_at timestamptz NOT NULL,
    tries integer NOT NULL,
    PRIMARY KEY (endpoint_id, event_id)
);

CREATE INDEX webhook_retries_due ON webhook_retries (endpoint_id, due_at);

-- The delivery log: a row a try, append-only until it is too old. Every index grows at its end.
CREATE TABLE webhook_deliveries (
    endpoint_id uuid NOT NULL,
    -- The time of its start in microseconds.
    id bigint NOT NULL,
    event_id bigint NOT NULL,
    -- When the event's operation or alert was created. It finds either's deliveries without an index on a random id.
    subject_created_at timestamptz NOT NULL,
    operation_id uuid,
    next_try_at timestamptz,
    number integer NOT NULL,
    duration_ms integer NOT NULL,
    http_status integer,
    event_type text COLLATE "C" NOT NULL,
    -- Null if it succeeded.
    error text,
    PRIMARY KEY (endpoint_id, id)
);

CREATE INDEX webhook_deliveries_failed ON webhook_deliveries (endpoint_id, id) WHERE error IS NOT NULL;
CREATE INDEX webhook_deliveries_of_subject ON webhook_deliveries (subject_created_at);
