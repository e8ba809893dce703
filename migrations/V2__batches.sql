-- The statements that every payment goes through. They store decisions and make none.
--
-- They are functions because a function keeps its plans on the server, also behind a pooler. A plan made while a
-- table is nearly empty must still be right when it is full, so each table is reached by `= ANY` or by
-- `BETWEEN x AND x`. Unlike `=` in a join, these leave the planner one way in: an index probe for each row.

-- `accept` and `save` may be called outside a transaction block, and so with the database's defaults. They cannot choose
-- their isolation level: under another than this one they do nothing, and return null.
CREATE FUNCTION reads_committed() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('transaction_isolation') = 'read committed';

-- Wakes the other replicas once this transaction commits.
CREATE FUNCTION signal(payloads text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    payload text;
BEGIN
    FOREACH payload IN ARRAY payloads LOOP
        PERFORM pg_notify('payonce', payload);
    END LOOP;
END $$;

-- The last step of `accept` and `save`. It makes the commit durable, and refuses one that the caller may have given up on.
CREATE FUNCTION conclude(result uuid[], signals text[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    durable text := set_config('synchronous_commit', 'on', true);
BEGIN
    IF clock_timestamp() > now() + interval '10 s' THEN
        RAISE query_canceled USING MESSAGE = 'the write took too long';
    END IF;
    IF cardinality(signals) > 0 THEN
        PERFORM signal(signals);
    END IF;
    RETURN result;
END $$;

-- Inserts new payments, each either `waiting` or `sending`. Returns those that an earlier id or reference kept out.
CREATE FUNCTION accept(
    fresh operations[], waiting queue[], sending uuid[], lease_end timestamptz, expect_repeats boolean, signals text[]
) RETURNS uuid[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '10s' AS $$
DECLARE
    refused uuid[] := '{}';
BEGIN
    IF NOT reads_committed() THEN
        RETURN NULL;
    END IF;
    -- ON CONFLICT makes each row a quarter dearer, so try without it first.
    IF NOT expect_repeats THEN
        BEGIN
            INSERT INTO operations SELECT * FROM unnest(fresh);
        EXCEPTION WHEN unique_violation THEN
            expect_repeats := true;
        END;
    END IF;
    IF expect_repeats THEN
        WITH inserted AS (INSERT INTO operations SELECT * FROM unnest(fresh) ON CONFLICT DO NOTHING RETURNING id)
        SELECT ARRAY(SELECT id FROM unnest(fresh) EXCEPT SELECT id FROM inserted) INTO refused;
        sending := ARRAY(SELECT unnest(sending) EXCEPT SELECT unnest(refused));
    END IF;
    IF cardinality(waiting) > 0 THEN
        INSERT INTO queue SELECT * FROM unnest(waiting) WHERE id <> ALL (refused);
    END IF;
    IF cardinality(sending) > 0 THEN
        INSERT INTO fresh_sends (deadline, ids) VALUES (lease_end, sending);
    END IF;
    RETURN conclude(refused, signals);
END $$;

-- Gives a queue row to each operation whose send was leased at least this long ago and is still out. One whose send has
-- ended has its own row already, or needs none. The locks, in the order of `save`, keep it from settling one meanwhile.
CREATE FUNCTION enqueue_fresh_sends(age interval) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    sent uuid[];
    lease_end timestamptz;
    since bigint;
BEGIN
    WITH batches AS (DELETE FROM fresh_sends WHERE leased_at <= now() - age RETURNING *)
    SELECT array_agg(id), min(deadline), extract(epoch FROM min(leased_at)) * 1000000 INTO sent, lease_end, since
    FROM batches, unnest(ids) id;
    -- Most have succeeded, and so are never pending again. The newest events say so for less than their rows would.
    sent := ARRAY(SELECT unnest(sent) EXCEPT SELECT unnest(operation_ids) FROM (
        SELECT operation_ids, type FROM event_runs WHERE last_id > since ORDER BY last_id
        LIMIT 2 * coalesce(cardinality(sent), 0)
    ) newest WHERE type = 'payment.succeeded');

    INSERT INTO queue (place, id, created_at, deadline, amount, kind, status, currency, app, vendor)
    SELECT created_at, id, created_at, lease_end, amount, kind, status, currency, app, vendor
    FROM operations WHERE id = ANY (sent) AND status = 'pending' ORDER BY payment_id, id <> payment_id FOR SHARE
    ON CONFLICT DO NOTHING;
END $$;

-- Appends events, whose ids come counted from 1, and returns the last id. The lock lasts until the commit, so a reader
-- who sees an id has been able to see all before it. Take it last: everything that writes events queues behind it.
-- An assignment starts no executor, and so costs a fraction of a PERFORM.
CREATE FUNCTION publish(news event_runs[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    locked text := pg_advisory_xact_lock('event_runs'::regclass::oid::bigint);
    base bigint;
BEGIN
    -- Following the clock keeps ids new even after a restore, when the sequence has gone back.
    base := greatest(nextval('last_event_id'), (extract(epoch FROM clock_timestamp()) * 1000000)::bigint);
    INSERT INTO event_runs
    SELECT base + first_id, base + last_id, type, audience, operation_ids, states, detail FROM unnest(news);
    RETURN setval('last_event_id', base + news[cardinality(news)].last_id);
END $$;

-- Whether a payment that has not failed has this one's reference. If so, it cannot fail before we commit.
CREATE FUNCTION is_reference_held(wanted text, of_app text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM operations WHERE reference = wanted AND app || '' = of_app AND released_at IS NULL FOR SHARE;
    RETURN FOUND;
END $$;

CREATE TYPE state_change AS (
    id uuid,
    replaces integer,
    version integer,
    captured bigint,
    returned bigint,
    status text,
    vendor text,
    state bytea
);

-- Stores decisions. If any operation is no longer at the version that was decided on, it stores nothing and
-- returns their ids.
CREATE FUNCTION save(
    changes state_change[], fresh operations[], waiting queue[], sending uuid[], lease_end timestamptz, log attempts[],
    cases exceptions[], heard vendor_webhooks[], news event_runs[], signals text[]
) RETURNS uuid[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '10s'
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    changed uuid[];
    places timestamptz[];
    released uuid[];
    first_heard integer;
    last_event bigint;
BEGIN
    IF NOT reads_committed() THEN
        RETURN NULL;
    END IF;
    WITH updated AS (
        UPDATE operations o
        SET version = c.version, captured = c.captured, returned = c.returned, status = c.status, vendor = c.vendor,
            state = c.state,
            released_at = CASE
                WHEN c.status = 'failed' THEN coalesce(o.released_at, clock_timestamp())
                -- A corrected payment takes its reference back, unless another has it by now.
                WHEN o.released_at IS NOT NULL AND is_reference_held(o.reference, o.app) THEN o.released_at
            END
        FROM unnest(changes) c
        WHERE o.id BETWEEN c.id AND c.id AND o.version = c.replaces
        RETURNING o.id, o.created_at, o.reference IS NOT NULL AND o.released_at >= now() AS is_released
    )
    SELECT coalesce(array_agg(id), '{}'), array_agg(created_at), array_agg(id) FILTER (WHERE is_released)
    INTO changed, places, released FROM updated;
    IF cardinality(changed) < cardinality(changes) THEN
        RAISE no_data_found;
    END IF;

    IF released IS NOT NULL THEN
        -- A corrected payment that had to leave its reference to one of these gets it now.
        UPDATE operations SET released_at = NULL WHERE id = ANY (ARRAY(
            SELECT heir.id FROM operations gone, LATERAL (
                SELECT id FROM operations
                WHERE reference = gone.reference AND app || '' = gone.app AND status <> 'failed'
                ORDER BY released_at NULLS FIRST LIMIT 1
            ) heir WHERE gone.id = ANY (released)
        ));
    END IF;
    IF cardinality(fresh) > 0 THEN
        INSERT INTO operations SELECT * FROM unnest(fresh);
    END IF;
    -- The `IS TRUE` keeps the ids out of the index scan, which would try each of them at each place.
    DELETE FROM queue WHERE place = ANY (places) AND (id = ANY (changed)) IS TRUE;
    IF cardinality(waiting) > 0 THEN
        INSERT INTO queue SELECT * FROM unnest(waiting);
    END IF;
    IF cardinality(sending) > 0 THEN
        INSERT INTO fresh_sends (deadline, ids) VALUES (lease_end, sending);
    END IF;
    IF cardinality(log) > 0 THEN
        INSERT INTO attempts SELECT * FROM unnest(log);
    END IF;
    IF cardinality(cases) > 0 THEN
        INSERT INTO exceptions SELECT * FROM unnest(cases)
        ON CONFLICT (id) DO UPDATE
        SET is_open = excluded.is_open, assignee = excluded.assignee, exception = excluded.exception;
    END IF;
    IF cardinality(heard) > 0 THEN
        INSERT INTO vendor_webhooks AS known SELECT * FROM unnest(heard)
        ON CONFLICT (vendor, event_id) DO UPDATE SET operation_id = excluded.operation_id WHERE known.operation_id IS NULL;
        GET DIAGNOSTICS first_heard = ROW_COUNT;
        IF first_heard < cardinality(heard) THEN
            RAISE unique_violation USING MESSAGE = 'a vendor''s webhook was recorded already';
        END IF;
    END IF;
    IF cardinality(news) > 0 THEN
        last_event := publish(news);
    END IF;
    RETURN conclude('{}', signals);
EXCEPTION WHEN no_data_found THEN
    RETURN ARRAY(SELECT id FROM unnest(changes) EXCEPT SELECT unnest(changed));
END $$;

-- Keeps other replicas off these locked queue rows for a moment, and returns their operations and those operations'
-- payments. The hold only saves wasted work: the version guard in `save` is what lets one decision win.
CREATE FUNCTION hold(locked tid[], until timestamptz) RETURNS TABLE (is_claimed boolean, operation operations)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    claimed uuid[];
BEGIN
    IF cardinality(locked) = 0 THEN
        RETURN;
    END IF;
    WITH held AS (UPDATE queue SET held_until = until WHERE ctid = ANY (locked) RETURNING id)
    SELECT array_agg(id) INTO claimed FROM held;
    RETURN QUERY
        WITH own AS (SELECT o AS operation FROM operations o WHERE o.id = ANY (claimed))
        SELECT true, own.operation FROM own
        UNION ALL
        SELECT false, p FROM operations p
        WHERE p.id = ANY (ARRAY(SELECT (own.operation).payment_id FROM own WHERE (own.operation).kind <> 'payment'));
END $$;

-- Locks up to `wanted` queue rows whose call is due, taking the lanes in the order given.
CREATE FUNCTION lock_due(of_vendor text, lanes text[], wanted integer, at timestamptz) RETURNS tid[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    each_lane text;
    locked tid[] := '{}';
BEGIN
    FOREACH each_lane IN ARRAY lanes LOOP
        EXIT WHEN cardinality(locked) = wanted;
        locked := locked || ARRAY(
            SELECT ctid FROM queue
            WHERE (vendor, lane) = (of_vendor, each_lane) AND due_at <= at AND (held_until > at) IS NOT TRUE
            ORDER BY due_at LIMIT wanted - cardinality(locked) FOR UPDATE SKIP LOCKED
        );
    END LOOP;
    RETURN locked;
END $$;
