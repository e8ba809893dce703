-- The statements on the hot path. They are functions because a function caches its plans, also behind a pooler.
--
-- A plan that is made while a table is nearly empty must remain efficient when it is full. `= ANY` and
-- `BETWEEN x AND x`, unlike `=` in a join, leave the planner only an index probe for each row. `column || ''` excludes
-- the indexes on that column.
--
-- A batch is an array of a composite type. The types are independent of the tables, so a column can be added to any
-- table. Never alter one: a running replica encodes its fields by position. Add a new type and a new function instead.

CREATE TYPE operation_record AS (
    id uuid, payment_id uuid, created_at timestamptz, amount bigint, kind text, source text, currency text, app text,
    first_vendor text, idempotency_key text, reference text, customer text, traceparent text, request text,
    captured bigint, refunded_or_reserved bigint, version integer, status text, vendor text, state bytea,
    is_waiting_or_failed boolean
);

CREATE TYPE operation_update AS (
    id uuid, expected_version integer, version integer, captured bigint, refunded_or_reserved bigint, status text,
    vendor text, state bytea, is_waiting_or_failed boolean
);

CREATE TYPE queue_record AS (
    id uuid, created_at timestamptz, due_at timestamptz, deadline timestamptz, amount bigint, lane text, kind text,
    status text, currency text, app text, vendor text, routes text[]
);

CREATE TYPE attempt_record AS (
    operation_created_at timestamptz, operation_id uuid, number integer, vendor_transaction_id text, attempt text
);

CREATE TYPE exception_record AS (
    id uuid, operation_id uuid, payment_id uuid, opened_at timestamptz, amount bigint, is_open boolean, reason text,
    vendor text, assignee text, exception text
);

CREATE TYPE vendor_webhook_record AS (
    id uuid, operation_id uuid, named_operation_id uuid, received_at timestamptz, vendor text, event_id text,
    event_type text, vendor_transaction_id text, kind text, summary text, report text
);

CREATE TYPE event_record AS (id bigint, operation_id uuid, type text, audience text, state bytea, detail text);

CREATE TYPE ledger_record AS (
    recorded_at timestamptz, event_id bigint, signed_amount bigint, requested_amount bigint, operation_id uuid,
    payment_id uuid, is_correction boolean, kind text, status text, source text, currency text, app text, vendor text,
    vendor_transaction_id text, failure_code text, decided_by text
);

CREATE TYPE webhook_delivery_record AS (
    endpoint_id uuid, id bigint, event_id bigint, subject_created_at timestamptz, operation_id uuid,
    next_attempt_at timestamptz, number integer, duration_ms integer, http_status integer, event_type text, error text
);

-- Each old row can be on a page that is not cached. Only a bitmap scan prefetches pages.
CREATE FUNCTION find_operations(ids uuid[]) RETURNS SETOF operation_record LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_bitmapscan = on SET enable_indexscan = off AS $$
BEGIN
    -- The value is 0, and cannot be changed, on a system without prefetching.
    IF current_setting('effective_io_concurrency')::integer BETWEEN 1 AND 63 THEN
        PERFORM set_config('effective_io_concurrency', '64', true);
    END IF;
    RETURN QUERY
        SELECT id, payment_id, created_at, amount, kind, source, currency, app, first_vendor, idempotency_key, reference,
               customer, traceparent, request, captured, refunded_or_reserved, version, status, vendor, state,
               is_waiting_or_failed
        FROM operations WHERE id = ANY (ids);
END $$;

-- Returns the ids of the operations that have ever had `transaction_id` at any vendor. An id can repeat.
CREATE FUNCTION find_by_vendor_transaction_id(transaction_id text) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
    SELECT operation_id FROM attempts
    WHERE hashtextextended(vendor_transaction_id, 0) = hashtextextended(transaction_id COLLATE "C", 0)
    AND vendor_transaction_id = transaction_id
$$;

-- Postgres delivers the notifications when the transaction commits.
CREATE FUNCTION send_notifications(payloads text[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    payload text;
BEGIN
    FOREACH payload IN ARRAY payloads LOOP
        PERFORM pg_notify('payonce', payload);
    END LOOP;
    RETURN true;
END $$;

-- Appends events and their ledger entries. The ids in both arrays count from 1 and are offset here.
--
-- The lock lasts until the commit, so ids commit in order and a cursor misses no event. Call this last: every writer of
-- events waits for the lock. Ids follow the clock, so they stay unique after a restore has reset the sequence.
CREATE FUNCTION append_events(records event_record[], entries ledger_record[], event_time timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    -- An assignment starts no executor, so it is cheaper than PERFORM.
    lock_result text := pg_advisory_xact_lock('events'::regclass::oid::bigint);
    event_micros bigint := extract(epoch FROM event_time) * 1000000;
    base_id bigint := greatest(nextval('last_event_id'), event_micros);
    -- Null if the ids are the times. After a forward clock jump the ids stay ahead.
    explicit_time timestamptz := CASE WHEN base_id > event_micros + 1000000 THEN event_time END;
BEGIN
    INSERT INTO events (id, created_at, operation_id, type, audience, state, detail)
    SELECT base_id + id, explicit_time, operation_id, type, audience, state, detail FROM unnest(records);
    IF cardinality(entries) > 0 THEN
        INSERT INTO ledger_entries (
            recorded_at, event_id, signed_amount, requested_amount, operation_id, payment_id, is_correction, kind, status,
            source, currency, app, vendor, vendor_transaction_id, failure_code, decided_by
        )
        SELECT coalesce(explicit_time, timestamptz 'epoch' + (base_id + event_id) * interval '1 microsecond'),
               base_id + event_id, signed_amount, requested_amount, operation_id, payment_id, is_correction, kind, status,
               source, currency, app, vendor, vendor_transaction_id, failure_code, decided_by
        FROM unnest(entries);
    END IF;
    RETURN setval('last_event_id', base_id + cardinality(records));
END $$;

-- The filter of the event feed and of webhook endpoints. Returns the first `max_count` matching ids after `after_id`.
-- An empty `selected_types` selects all types, and a null `selected_audience` all audiences.
CREATE FUNCTION find_event_ids(
    known_types text[], selected_types text[], selected_audience text, after_id bigint, max_count bigint
) RETURNS SETOF bigint LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF selected_types = '{}' AND selected_audience IS NULL THEN
        RETURN QUERY SELECT id FROM events WHERE id > after_id ORDER BY id LIMIT max_count;
        RETURN;
    END IF;
    -- Merges one page of each type and audience. The order by three columns forces `events_by_type`.
    RETURN QUERY
        SELECT page.id
        FROM unnest(CASE WHEN selected_types = '{}' THEN known_types ELSE selected_types END) AS types(name),
             unnest(CASE WHEN selected_audience IS NULL THEN ARRAY(SELECT name FROM apps) || ARRAY['']
                         ELSE ARRAY[selected_audience] END) AS audiences(name),
             LATERAL (
                 SELECT id FROM events WHERE type = ANY (ARRAY[types.name]) AND audience = audiences.name AND id > after_id
                 ORDER BY type, audience, id LIMIT max_count
             ) page
        ORDER BY page.id LIMIT max_count;
END $$;

-- Returns the ids that were inserted. An id or a reference that already exists prevents an insert.
CREATE FUNCTION insert_operations(records operation_record[]) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    inserted_ids uuid[];
BEGIN
    WITH inserted AS (
        INSERT INTO operations (
            id, payment_id, created_at, amount, kind, source, currency, app, first_vendor, idempotency_key, reference,
            customer, traceparent, request, captured, refunded_or_reserved, version, status, vendor, state,
            is_waiting_or_failed
        )
        SELECT id, payment_id, created_at, amount, kind, source, currency, app, first_vendor, idempotency_key, reference,
               customer, traceparent, request, captured, refunded_or_reserved, version, status, vendor, state,
               is_waiting_or_failed
        FROM unnest(records) ON CONFLICT DO NOTHING RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO inserted_ids FROM inserted;
    RETURN inserted_ids;
END $$;

CREATE FUNCTION insert_attempts(records attempt_record[]) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(records) > 0 THEN
        INSERT INTO attempts (operation_created_at, operation_id, number, vendor_transaction_id, attempt)
        SELECT operation_created_at, operation_id, number, vendor_transaction_id, attempt FROM unnest(records);
    END IF;
    RETURN true;
END $$;

-- Registers the open operations of a batch: in `queue`, or in `in_flight_batches` if their send was just leased.
CREATE FUNCTION enqueue_operations(queued queue_record[], in_flight_ids uuid[], lease_deadline timestamptz)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(queued) > 0 THEN
        INSERT INTO queue (sort_key, id, created_at, due_at, deadline, amount, lane, kind, status, currency, app, vendor, routes)
        SELECT created_at, id, created_at, due_at, deadline, amount, lane, kind, status, currency, app, vendor, routes
        FROM unnest(queued);
    END IF;
    IF cardinality(in_flight_ids) > 0 THEN
        INSERT INTO in_flight_batches (deadline, operation_ids) VALUES (lease_deadline, in_flight_ids);
    END IF;
    RETURN true;
END $$;

-- Whether one of `names` is paused. A pause takes the same lock exclusively, so no lease of a send commits after it.
CREATE FUNCTION is_any_vendor_paused(names text[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    lock_result text := pg_advisory_xact_lock_shared('vendors'::regclass::oid::bigint);
BEGIN
    RETURN EXISTS (SELECT FROM vendors WHERE paused_by IS NOT NULL AND name = ANY (names));
END $$;

-- Inserts payments. Returns the ids of those that were not inserted because their id or reference already exists.
-- `send_vendors` are the vendors to which the batch leases a send. If one is paused, stores nothing and returns null.
CREATE FUNCTION insert_payments(
    expected_restore_id integer, payments operation_record[], queued queue_record[], in_flight_ids uuid[],
    lease_deadline timestamptz, new_attempts attempt_record[], notifications text[], send_vendors text[]
) RETURNS uuid[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    is_done boolean := require_verified_database(expected_restore_id);
    inserted_ids uuid[];
    duplicate_ids uuid[] := '{}';
BEGIN
    IF cardinality(send_vendors) > 0 AND is_any_vendor_paused(send_vendors) THEN
        RETURN NULL;
    END IF;
    inserted_ids := insert_operations(payments);
    IF cardinality(inserted_ids) < cardinality(payments) THEN
        duplicate_ids := ARRAY(SELECT id FROM unnest(payments) EXCEPT SELECT unnest(inserted_ids));
        queued := ARRAY(SELECT entry FROM unnest(queued) entry WHERE entry.id <> ALL (duplicate_ids));
        in_flight_ids := ARRAY(SELECT unnest(in_flight_ids) EXCEPT SELECT unnest(duplicate_ids));
        new_attempts := ARRAY(SELECT entry FROM unnest(new_attempts) entry WHERE entry.operation_id <> ALL (duplicate_ids));
    END IF;
    is_done := insert_attempts(new_attempts);
    is_done := enqueue_operations(queued, in_flight_ids, lease_deadline);
    is_done := send_notifications(notifications);
    RETURN duplicate_ids;
END $$;

-- The reference rule: within an app, at most one payment owns a `reference`. The owner has a null `released_at`.
--   1. A payment that fails releases its reference.
--   2. A failed payment that is corrected to succeeded reclaims it, unless another payment owns it by then.
--   3. If that owner fails later, the reference is transferred to the corrected payment.

-- For rule 2. Locks the owner, so that it cannot fail before this transaction commits.
CREATE FUNCTION is_reference_owned(target_reference text, target_app text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM operations WHERE reference = target_reference AND app || '' = target_app AND released_at IS NULL FOR SHARE;
    RETURN FOUND;
END $$;

-- Rule 3, for the payments `released_ids`.
CREATE FUNCTION transfer_released_references(released_ids uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE operations SET released_at = NULL WHERE id = ANY (ARRAY(
        SELECT successor.id FROM operations released, LATERAL (
            SELECT id FROM operations
            WHERE reference = released.reference AND app || '' = released.app AND status <> 'failed'
            ORDER BY released_at NULLS FIRST LIMIT 1
        ) successor WHERE released.id = ANY (released_ids)
    ));
END $$;

-- Stores state transitions with optimistic concurrency. If any operation is no longer at its `expected_version`, stores
-- nothing and returns the ids of all such operations. `send_vendors` is as in `insert_payments`.
CREATE FUNCTION apply_changes(
    expected_restore_id integer, updates operation_update[], new_operations operation_record[], queued queue_record[],
    in_flight_ids uuid[], lease_deadline timestamptz, new_attempts attempt_record[], changed_exceptions exception_record[],
    webhooks vendor_webhook_record[], new_events event_record[], entries ledger_record[], event_time timestamptz,
    notifications text[], send_vendors text[]
) RETURNS uuid[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    is_done boolean := require_verified_database(expected_restore_id);
    updated_ids uuid[];
    sort_keys timestamptz[];
    released_ids uuid[];
    webhook_count integer;
    last_event_id bigint;
BEGIN
    IF cardinality(send_vendors) > 0 AND is_any_vendor_paused(send_vendors) THEN
        RETURN NULL;
    END IF;
    WITH updated AS (
        UPDATE operations o
        SET version = u.version, captured = u.captured, refunded_or_reserved = u.refunded_or_reserved, status = u.status,
            vendor = u.vendor, state = u.state,
            is_waiting_or_failed = u.is_waiting_or_failed OR o.is_waiting_or_failed AND u.status <> 'succeeded',
            -- Reference rules 1 and 2.
            released_at = CASE
                WHEN u.status = 'failed' THEN coalesce(o.released_at, clock_timestamp())
                WHEN o.released_at IS NOT NULL AND is_reference_owned(o.reference, o.app) THEN o.released_at
            END
        FROM unnest(updates) u
        WHERE o.id BETWEEN u.id AND u.id AND o.version = u.expected_version
        RETURNING o.id, o.created_at, o.reference IS NOT NULL AND o.released_at >= now() AS is_released
    )
    SELECT coalesce(array_agg(id), '{}'), array_agg(created_at), array_agg(id) FILTER (WHERE is_released)
    INTO updated_ids, sort_keys, released_ids FROM updated;
    IF cardinality(updated_ids) < cardinality(updates) THEN
        RAISE no_data_found;
    END IF;

    IF released_ids IS NOT NULL THEN
        PERFORM transfer_released_references(released_ids);
    END IF;
    IF cardinality(new_operations) > 0 THEN
        IF cardinality(insert_operations(new_operations)) < cardinality(new_operations) THEN
            RAISE unique_violation USING MESSAGE = 'an operation with this id already exists';
        END IF;
    END IF;
    -- `IS TRUE` keeps the ids out of the index scan, which would probe every id at every sort key.
    DELETE FROM queue WHERE sort_key = ANY (sort_keys) AND (id = ANY (updated_ids)) IS TRUE;
    is_done := enqueue_operations(queued, in_flight_ids, lease_deadline);
    is_done := insert_attempts(new_attempts);
    IF cardinality(changed_exceptions) > 0 THEN
        INSERT INTO exceptions (id, operation_id, payment_id, opened_at, amount, is_open, reason, vendor, assignee, exception)
        SELECT id, operation_id, payment_id, opened_at, amount, is_open, reason, vendor, assignee, exception
        FROM unnest(changed_exceptions)
        ON CONFLICT (id) DO UPDATE
        SET is_open = excluded.is_open, assignee = excluded.assignee, exception = excluded.exception;
    END IF;
    IF cardinality(webhooks) > 0 THEN
        INSERT INTO vendor_webhooks AS stored (
            id, operation_id, named_operation_id, received_at, vendor, event_id, event_type, vendor_transaction_id, kind,
            summary, report
        )
        SELECT id, operation_id, named_operation_id, received_at, vendor, event_id, event_type, vendor_transaction_id, kind,
               summary, report
        FROM unnest(webhooks)
        ON CONFLICT (vendor, event_id) DO UPDATE SET operation_id = excluded.operation_id WHERE stored.operation_id IS NULL;
        GET DIAGNOSTICS webhook_count = ROW_COUNT;
        IF webhook_count < cardinality(webhooks) THEN
            RAISE unique_violation USING MESSAGE = 'a vendor webhook with this event_id was already applied';
        END IF;
    END IF;
    IF cardinality(new_events) > 0 THEN
        last_event_id := append_events(new_events, entries, event_time);
    END IF;
    is_done := send_notifications(notifications);
    RETURN '{}';
EXCEPTION WHEN no_data_found THEN
    RETURN ARRAY(SELECT id FROM unnest(updates) EXCEPT SELECT unnest(updated_ids));
END $$;

-- Removes from `ids` the payments that the events since `leased_at` report as succeeded, which is cheaper than reading
-- their rows. The result can still include final operations.
CREATE FUNCTION exclude_succeeded_payments(ids uuid[], leased_at timestamptz) RETURNS uuid[]
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    after_id bigint := extract(epoch FROM leased_at) * 1000000;
BEGIN
    RETURN ARRAY(SELECT unnest(ids) EXCEPT SELECT operation_id FROM (
        SELECT operation_id, type FROM events WHERE id > after_id ORDER BY id LIMIT 2 * coalesce(cardinality(ids), 0)
    ) recent WHERE type = 'payment.succeeded');
END $$;

-- Returns a superset of the pending operations that have no `queue` row yet.
CREATE FUNCTION find_in_flight_ids() RETURNS uuid[] LANGUAGE sql STABLE AS $$
    SELECT exclude_succeeded_payments(array_agg(id), min(leased_at)) FROM in_flight_batches, unnest(operation_ids) id
$$;

-- Moves to `queue` the operations that are still pending `min_age` after their send was leased, or whose lease is dated
-- in the future after a clock jump. The rows are locked in the order of `apply_changes`, so none becomes final meanwhile.
CREATE FUNCTION enqueue_in_flight_batches(min_age interval) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ids uuid[];
    lease_deadline timestamptz;
    first_leased_at timestamptz;
BEGIN
    WITH batches AS (
        DELETE FROM in_flight_batches WHERE leased_at NOT BETWEEN now() - min_age AND now() + '1 s'
        RETURNING operation_ids, deadline, leased_at
    )
    SELECT array_agg(id), min(deadline), min(leased_at) INTO ids, lease_deadline, first_leased_at
    FROM batches, unnest(operation_ids) id;
    ids := exclude_succeeded_payments(ids, first_leased_at);

    INSERT INTO queue (sort_key, id, created_at, deadline, amount, kind, status, currency, app, vendor)
    SELECT created_at, id, created_at, lease_deadline, amount, kind, status, currency, app, vendor
    FROM operations WHERE id = ANY (ids) AND status = 'pending' ORDER BY payment_id, id <> payment_id FOR SHARE
    ON CONFLICT DO NOTHING;
END $$;

-- Locks up to `max_count` unclaimed queue rows whose call is due at `due_by`.
--
-- Each of `class_groups` is a comma-separated list of queue classes, and gets the capacity that the groups before it
-- leave. Within a group, the apps with due work get equal shares, and each fills its share from the classes in order.
CREATE FUNCTION lock_due_operations(target_vendor text, class_groups text[], max_count integer, due_by timestamptz)
RETURNS tid[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    class_group text;
    queue_classes text[];
    queue_class text;
    due_apps text[];
    target_count integer;
    locked_rows tid[] := '{}';
BEGIN
    FOREACH class_group IN ARRAY class_groups LOOP
        EXIT WHEN cardinality(locked_rows) = max_count;
        queue_classes := string_to_array(class_group, ',');
        -- The random order makes the shares equal on average when there are more apps than rows to lock.
        due_apps := ARRAY(
            SELECT apps.name FROM apps, unnest(queue_classes) AS due_classes(name), LATERAL (
                SELECT FROM queue WHERE (vendor, lane, app) = (target_vendor, due_classes.name, apps.name) AND due_at <= due_by
                ORDER BY due_at LIMIT 1
            ) due GROUP BY apps.name ORDER BY random()
        );
        WHILE cardinality(due_apps) > 0 AND cardinality(locked_rows) < max_count LOOP
            target_count := cardinality(locked_rows) + ceil((max_count - cardinality(locked_rows))::float8 / cardinality(due_apps));
            FOREACH queue_class IN ARRAY queue_classes LOOP
                EXIT WHEN cardinality(locked_rows) = target_count;
                locked_rows := locked_rows || ARRAY(
                    SELECT ctid FROM queue
                    WHERE (vendor, lane, app) = (target_vendor, queue_class, due_apps[1]) AND due_at <= due_by
                    AND (claimed_until > due_by) IS NOT TRUE AND ctid <> ALL (locked_rows)
                    ORDER BY due_at LIMIT target_count - cardinality(locked_rows) FOR UPDATE SKIP LOCKED
                );
            END LOOP;
            -- An app that has filled its share may also get what the other apps leave.
            due_apps := due_apps[2:] || CASE WHEN cardinality(locked_rows) = target_count THEN due_apps[:1] END;
        END LOOP;
    END LOOP;
    RETURN locked_rows;
END $$;

-- Hides `locked_rows` from other replicas until `claim_deadline`, and returns their operation ids. A claim only avoids
-- duplicate work: the version check in `apply_changes` is what admits a single transition.
CREATE FUNCTION claim_operations(locked_rows tid[], claim_deadline timestamptz) RETURNS uuid[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    claimed_ids uuid[];
BEGIN
    IF cardinality(locked_rows) > 0 THEN
        WITH claimed AS (UPDATE queue SET claimed_until = claim_deadline WHERE ctid = ANY (locked_rows) RETURNING id)
        SELECT array_agg(id) INTO claimed_ids FROM claimed;
    END IF;
    RETURN coalesce(claimed_ids, '{}');
END $$;
