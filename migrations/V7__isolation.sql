-- Makes the cost of claims, counts and lists independent of the size of any app's backlog.

DROP INDEX queue_due;
CREATE INDEX queue_due ON queue (vendor, lane, app, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX queue_oldest ON queue (vendor, created_at) WHERE lane <> 'watch';
CREATE INDEX queue_unscheduled ON queue (deadline) WHERE lane IS NULL;

-- Set if processing the operation panicked. Its next transition replaces the row, which clears the flag.
ALTER TABLE queue ADD is_quarantined boolean NOT NULL DEFAULT false;
CREATE INDEX queue_quarantined ON queue (vendor) WHERE is_quarantined;

-- Set from an operation's first wait in the queue, or from its failure, until it succeeds. A list of succeeded
-- operations skips these rows. An operation that succeeds on an immediate send never sets it, so that its update
-- remains heap-only.
DROP INDEX operations_listed;
ALTER TABLE operations ADD is_waiting_or_failed boolean NOT NULL DEFAULT false;
UPDATE operations SET is_waiting_or_failed = true
WHERE id IN (SELECT id FROM queue WHERE status <> 'succeeded' UNION SELECT id FROM operations WHERE released_at IS NOT NULL);
CREATE INDEX operations_listed ON operations (app, kind, vendor, is_waiting_or_failed, created_at) INCLUDE (id);

-- The sums of these rows are the totals of `queue`. Writers only append, so they never wait for each other.
CREATE TABLE queue_counts (
    row_count bigint NOT NULL,
    amount numeric NOT NULL,
    vendor text COLLATE "C" NOT NULL,
    lane text COLLATE "C",
    kind text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL
) WITH (vacuum_truncate = false);
ALTER TABLE queue_counts REPLICA IDENTITY FULL;

INSERT INTO queue_counts (row_count, amount, vendor, lane, kind, status, currency)
SELECT count(*), sum(amount), vendor, lane, kind, status, currency FROM queue GROUP BY vendor, lane, kind, status, currency;

CREATE FUNCTION count_queue_changes() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    direction integer := CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
BEGIN
    INSERT INTO queue_counts (row_count, amount, vendor, lane, kind, status, currency)
    SELECT direction * count(*), direction * sum(amount), vendor, lane, kind, status, currency FROM changed_rows
    GROUP BY vendor, lane, kind, status, currency;
    RETURN NULL;
END $$;

-- No update changes a column that is counted.
CREATE TRIGGER count_inserts AFTER INSERT ON queue REFERENCING NEW TABLE AS changed_rows
FOR EACH STATEMENT EXECUTE FUNCTION count_queue_changes();
CREATE TRIGGER count_deletes AFTER DELETE ON queue REFERENCING OLD TABLE AS changed_rows
FOR EACH STATEMENT EXECUTE FUNCTION count_queue_changes();
