-- Detects restores, and keeps event times correct after a clock jump.

-- The database as a replica last verified it. It has no row until the first replica starts.
CREATE TABLE database_identity (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    -- Differs in a database that was created from a template.
    database_oid oid NOT NULL,
    -- Equals the row's `xmin`, unless a dump or logical replication wrote the row.
    writer_xid xid NOT NULL,
    -- Changes with each point-in-time recovery and each promotion.
    timeline text NOT NULL,
    server_started_at timestamptz NOT NULL,
    has_synchronous_standby boolean NOT NULL
);

-- `restore_id` is random for each restore. `recovered_id` equals it once all open operations have been marked.
ALTER TABLE installation ADD restore_id integer NOT NULL DEFAULT 0, ADD recovered_id integer NOT NULL DEFAULT 0;

-- A replica that finds fewer heartbeats than were acknowledged to it has proof of lost commits.
ALTER TABLE replicas ADD heartbeat_count bigint NOT NULL DEFAULT 0, ADD has_stopped boolean NOT NULL DEFAULT false;

CREATE FUNCTION is_database_verified() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM database_identity
        WHERE is_only_row AND xmin = writer_xid AND server_started_at = pg_postmaster_start_time()
        AND database_oid = (SELECT oid FROM pg_database WHERE datname = current_database())
    );
END $$;

-- Guards every write of an operation, so that no call is leased between a restore and its detection.
CREATE FUNCTION require_verified_database(expected_restore_id integer) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT is_database_verified() OR expected_restore_id <> (SELECT restore_id FROM installation WHERE is_only_row) THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = 'the database has restarted or was restored, and this replica has not verified it yet';
    END IF;
    RETURN true;
END $$;

-- Serializes resolutions that name the same vendor transaction. A claim outlasts the commit that it guards.
CREATE TABLE vendor_transaction_claims (
    vendor text COLLATE "C" NOT NULL,
    vendor_transaction_id text COLLATE "C" NOT NULL,
    operation_id uuid NOT NULL,
    claimed_at timestamptz NOT NULL,
    PRIMARY KEY (vendor, vendor_transaction_id)
);

-- The operation that the webhook names. After a restore it may not exist until its app repeats the request.
ALTER TABLE vendor_webhooks ADD named_operation_id uuid;
CREATE INDEX vendor_webhooks_named ON vendor_webhooks (named_operation_id)
    WHERE operation_id IS NULL AND named_operation_id IS NOT NULL;
