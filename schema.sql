-- Generated from the migrations by `make schema`. Do not edit.

CREATE TYPE public.attempt_record AS (
	operation_created_at timestamp with time zone,
	operation_id uuid,
	number integer,
	vendor_transaction_id text,
	attempt text
);

CREATE TYPE public.event_record AS (
	id bigint,
	operation_id uuid,
	type text,
	audience text,
	state bytea,
	detail text
);

CREATE TYPE public.exception_record AS (
	id uuid,
	operation_id uuid,
	payment_id uuid,
	opened_at timestamp with time zone,
	amount bigint,
	is_open boolean,
	reason text,
	vendor text,
	assignee text,
	exception text
);

CREATE TYPE public.ledger_record AS (
	recorded_at timestamp with time zone,
	event_id bigint,
	signed_amount bigint,
	requested_amount bigint,
	operation_id uuid,
	payment_id uuid,
	is_correction boolean,
	kind text,
	status text,
	source text,
	currency text,
	app text,
	vendor text,
	vendor_transaction_id text,
	failure_code text,
	decided_by text
);

CREATE TYPE public.operation_record AS (
	id uuid,
	payment_id uuid,
	created_at timestamp with time zone,
	amount bigint,
	kind text,
	source text,
	currency text,
	app text,
	first_vendor text,
	idempotency_key text,
	reference text,
	customer text,
	traceparent text,
	request text,
	captured bigint,
	refunded_or_reserved bigint,
	version integer,
	status text,
	vendor text,
	state bytea,
	is_waiting_or_failed boolean
);

CREATE TYPE public.operation_update AS (
	id uuid,
	expected_version integer,
	version integer,
	captured bigint,
	refunded_or_reserved bigint,
	status text,
	vendor text,
	state bytea,
	is_waiting_or_failed boolean
);

CREATE TYPE public.queue_record AS (
	id uuid,
	created_at timestamp with time zone,
	due_at timestamp with time zone,
	deadline timestamp with time zone,
	amount bigint,
	lane text,
	kind text,
	status text,
	currency text,
	app text,
	vendor text,
	routes text[]
);

CREATE TYPE public.vendor_webhook_record AS (
	id uuid,
	operation_id uuid,
	named_operation_id uuid,
	received_at timestamp with time zone,
	vendor text,
	event_id text,
	event_type text,
	vendor_transaction_id text,
	kind text,
	summary text,
	report text
);

CREATE TYPE public.webhook_delivery_record AS (
	endpoint_id uuid,
	id bigint,
	event_id bigint,
	subject_created_at timestamp with time zone,
	operation_id uuid,
	next_attempt_at timestamp with time zone,
	number integer,
	duration_ms integer,
	http_status integer,
	event_type text,
	error text
);

CREATE FUNCTION public.append_events(records public.event_record[], entries public.ledger_record[], event_time timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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

CREATE FUNCTION public.apply_changes(expected_restore_id integer, updates public.operation_update[], new_operations public.operation_record[], queued public.queue_record[], in_flight_ids uuid[], lease_deadline timestamp with time zone, new_attempts public.attempt_record[], changed_exceptions public.exception_record[], webhooks public.vendor_webhook_record[], new_events public.event_record[], entries public.ledger_record[], event_time timestamp with time zone, notifications text[], send_vendors text[]) RETURNS uuid[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

CREATE FUNCTION public.claim_operations(locked_rows tid[], claim_deadline timestamp with time zone) RETURNS uuid[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    claimed_ids uuid[];
BEGIN
    IF cardinality(locked_rows) > 0 THEN
        WITH claimed AS (UPDATE queue SET claimed_until = claim_deadline WHERE ctid = ANY (locked_rows) RETURNING id)
        SELECT array_agg(id) INTO claimed_ids FROM claimed;
    END IF;
    RETURN coalesce(claimed_ids, '{}');
END $$;

CREATE FUNCTION public.count_queue_changes() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    direction integer := CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END;
BEGIN
    INSERT INTO queue_counts (row_count, amount, vendor, lane, kind, status, currency)
    SELECT direction * count(*), direction * sum(amount), vendor, lane, kind, status, currency FROM changed_rows
    GROUP BY vendor, lane, kind, status, currency;
    RETURN NULL;
END $$;

CREATE FUNCTION public.enqueue_in_flight_batches(min_age interval) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

CREATE FUNCTION public.enqueue_operations(queued public.queue_record[], in_flight_ids uuid[], lease_deadline timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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

CREATE FUNCTION public.exclude_succeeded_payments(ids uuid[], leased_at timestamp with time zone) RETURNS uuid[]
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    after_id bigint := extract(epoch FROM leased_at) * 1000000;
BEGIN
    RETURN ARRAY(SELECT unnest(ids) EXCEPT SELECT operation_id FROM (
        SELECT operation_id, type FROM events WHERE id > after_id ORDER BY id LIMIT 2 * coalesce(cardinality(ids), 0)
    ) recent WHERE type = 'payment.succeeded');
END $$;

CREATE FUNCTION public.find_by_vendor_transaction_id(transaction_id text) RETURNS SETOF uuid
    LANGUAGE sql STABLE
    AS $$
    SELECT operation_id FROM attempts
    WHERE hashtextextended(vendor_transaction_id, 0) = hashtextextended(transaction_id COLLATE "C", 0)
    AND vendor_transaction_id = transaction_id
$$;

CREATE FUNCTION public.find_event_ids(known_types text[], selected_types text[], selected_audience text, after_id bigint, max_count bigint) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

CREATE FUNCTION public.find_in_flight_ids() RETURNS uuid[]
    LANGUAGE sql STABLE
    AS $$
    SELECT exclude_succeeded_payments(array_agg(id), min(leased_at)) FROM in_flight_batches, unnest(operation_ids) id
$$;

CREATE FUNCTION public.find_operations(ids uuid[]) RETURNS SETOF public.operation_record
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_bitmapscan TO 'on'
    SET enable_indexscan TO 'off'
    AS $$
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

CREATE FUNCTION public.insert_attempts(records public.attempt_record[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF cardinality(records) > 0 THEN
        INSERT INTO attempts (operation_created_at, operation_id, number, vendor_transaction_id, attempt)
        SELECT operation_created_at, operation_id, number, vendor_transaction_id, attempt FROM unnest(records);
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION public.insert_operations(records public.operation_record[]) RETURNS uuid[]
    LANGUAGE plpgsql
    AS $$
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

CREATE FUNCTION public.insert_payments(expected_restore_id integer, payments public.operation_record[], queued public.queue_record[], in_flight_ids uuid[], lease_deadline timestamp with time zone, new_attempts public.attempt_record[], notifications text[], send_vendors text[]) RETURNS uuid[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

CREATE FUNCTION public.is_any_vendor_paused(names text[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    lock_result text := pg_advisory_xact_lock_shared('vendors'::regclass::oid::bigint);
BEGIN
    RETURN EXISTS (SELECT FROM vendors WHERE paused_by IS NOT NULL AND name = ANY (names));
END $$;

CREATE FUNCTION public.is_database_verified() RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM database_identity
        WHERE is_only_row AND xmin = writer_xid AND server_started_at = pg_postmaster_start_time()
        AND database_oid = (SELECT oid FROM pg_database WHERE datname = current_database())
    );
END $$;

CREATE FUNCTION public.is_reference_owned(target_reference text, target_app text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM FROM operations WHERE reference = target_reference AND app || '' = target_app AND released_at IS NULL FOR SHARE;
    RETURN FOUND;
END $$;

CREATE FUNCTION public.lock_due_operations(target_vendor text, class_groups text[], max_count integer, due_by timestamp with time zone) RETURNS tid[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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

CREATE FUNCTION public.require_verified_database(expected_restore_id integer) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF NOT is_database_verified() OR expected_restore_id <> (SELECT restore_id FROM installation WHERE is_only_row) THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = 'the database has restarted or was restored, and this replica has not verified it yet';
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION public.send_notifications(payloads text[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    payload text;
BEGIN
    FOREACH payload IN ARRAY payloads LOOP
        PERFORM pg_notify('payonce', payload);
    END LOOP;
    RETURN true;
END $$;

CREATE FUNCTION public.transfer_released_references(released_ids uuid[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE operations SET released_at = NULL WHERE id = ANY (ARRAY(
        SELECT successor.id FROM operations released, LATERAL (
            SELECT id FROM operations
            WHERE reference = released.reference AND app || '' = released.app AND status <> 'failed'
            ORDER BY released_at NULLS FIRST LIMIT 1
        ) successor WHERE released.id = ANY (released_ids)
    ));
END $$;

CREATE TABLE public.activity (
    minute timestamp with time zone NOT NULL,
    vendor text NOT NULL COLLATE pg_catalog."C",
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    unknown bigint NOT NULL,
    calls bigint NOT NULL,
    call_micros bigint NOT NULL,
    slowest_micros bigint NOT NULL
);

CREATE TABLE public.alerts (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL,
    opened_at timestamp with time zone DEFAULT now() NOT NULL,
    resolved_at timestamp with time zone
);

CREATE TABLE public.api_keys (
    id text NOT NULL COLLATE pg_catalog."C",
    secret_hash bytea NOT NULL,
    role text NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    revoked_at timestamp with time zone,
    CONSTRAINT api_keys_role_check CHECK ((role = ANY (ARRAY['app'::text, 'operator'::text, 'viewer'::text])))
);

CREATE TABLE public.apps (
    name text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE public.attempts (
    operation_created_at timestamp with time zone NOT NULL,
    operation_id uuid NOT NULL,
    number integer NOT NULL,
    vendor_transaction_id text COLLATE pg_catalog."C",
    attempt text NOT NULL
)
WITH (autovacuum_vacuum_insert_scale_factor='0');

CREATE TABLE public.backfills (
    name text NOT NULL COLLATE pg_catalog."C",
    cursor bigint NOT NULL,
    last_key bigint NOT NULL
);

CREATE TABLE public.database_identity (
    is_only_row boolean DEFAULT true NOT NULL,
    database_oid oid NOT NULL,
    writer_xid xid NOT NULL,
    timeline text NOT NULL,
    server_started_at timestamp with time zone NOT NULL,
    has_synchronous_standby boolean NOT NULL,
    CONSTRAINT database_identity_is_only_row_check CHECK (is_only_row)
);

CREATE TABLE public.events (
    id bigint NOT NULL,
    created_at timestamp with time zone,
    operation_id uuid,
    type text NOT NULL COLLATE pg_catalog."C",
    audience text NOT NULL COLLATE pg_catalog."C",
    state bytea,
    detail text
)
WITH (toast_tuple_target='8160', autovacuum_vacuum_insert_scale_factor='0');

CREATE TABLE public.exceptions (
    id uuid NOT NULL,
    operation_id uuid NOT NULL,
    payment_id uuid NOT NULL,
    opened_at timestamp with time zone NOT NULL,
    amount bigint NOT NULL,
    is_open boolean NOT NULL,
    reason text NOT NULL COLLATE pg_catalog."C",
    vendor text NOT NULL COLLATE pg_catalog."C",
    assignee text COLLATE pg_catalog."C",
    exception text NOT NULL
);

CREATE TABLE public.in_flight_batches (
    leased_at timestamp with time zone DEFAULT now() NOT NULL,
    deadline timestamp with time zone NOT NULL,
    operation_ids uuid[] NOT NULL
)
WITH (toast_tuple_target='8160', vacuum_truncate='false');

ALTER TABLE ONLY public.in_flight_batches REPLICA IDENTITY FULL;

CREATE TABLE public.installation (
    is_only_row boolean DEFAULT true NOT NULL,
    secret bytea DEFAULT (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())) NOT NULL,
    restored_to timestamp with time zone,
    recovery_ends_at timestamp with time zone,
    fallbacks_checked boolean DEFAULT false NOT NULL,
    restore_id integer DEFAULT 0 NOT NULL,
    recovered_id integer DEFAULT 0 NOT NULL,
    min_compatible_version integer DEFAULT 8 NOT NULL,
    CONSTRAINT installation_is_only_row_check CHECK (is_only_row)
);

CREATE SEQUENCE public.last_event_id
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE public.ledger_entries (
    recorded_at timestamp with time zone NOT NULL,
    event_id bigint NOT NULL,
    signed_amount bigint NOT NULL,
    requested_amount bigint NOT NULL,
    operation_id uuid NOT NULL,
    payment_id uuid NOT NULL,
    is_correction boolean NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    currency text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    vendor text NOT NULL COLLATE pg_catalog."C",
    vendor_transaction_id text COLLATE pg_catalog."C",
    failure_code text COLLATE pg_catalog."C",
    decided_by text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_insert_scale_factor='0');

CREATE TABLE public.operations (
    id uuid NOT NULL,
    payment_id uuid NOT NULL,
    created_at timestamp with time zone NOT NULL,
    amount bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    currency text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    first_vendor text NOT NULL COLLATE pg_catalog."C",
    idempotency_key text,
    reference text COLLATE pg_catalog."C",
    customer text COLLATE pg_catalog."C",
    traceparent text,
    request text NOT NULL,
    released_at timestamp with time zone,
    captured bigint NOT NULL,
    refunded_or_reserved bigint NOT NULL,
    version integer NOT NULL,
    status text NOT NULL COLLATE pg_catalog."C",
    vendor text NOT NULL COLLATE pg_catalog."C",
    state bytea NOT NULL,
    source text DEFAULT 'api'::text NOT NULL COLLATE pg_catalog."C",
    is_waiting_or_failed boolean DEFAULT false NOT NULL,
    CONSTRAINT amount_bounds_check CHECK (((amount > 0) AND (0 <= refunded_or_reserved) AND (refunded_or_reserved <= captured) AND (captured <= amount))),
    CONSTRAINT captured_status_check CHECK (((captured > 0) = ((kind = 'payment'::text) AND (status = 'succeeded'::text))))
)
WITH (fillfactor='49');

CREATE TABLE public.queue (
    sort_key timestamp with time zone NOT NULL,
    id uuid NOT NULL,
    created_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone,
    deadline timestamp with time zone,
    claimed_until timestamp with time zone,
    amount bigint NOT NULL,
    lane text COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    currency text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    vendor text NOT NULL COLLATE pg_catalog."C",
    routes text[] COLLATE pg_catalog."C",
    is_quarantined boolean DEFAULT false NOT NULL
)
WITH (fillfactor='45', vacuum_truncate='false');

CREATE TABLE public.queue_counts (
    row_count bigint NOT NULL,
    amount numeric NOT NULL,
    vendor text NOT NULL COLLATE pg_catalog."C",
    lane text COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    currency text NOT NULL COLLATE pg_catalog."C"
)
WITH (vacuum_truncate='false');

ALTER TABLE ONLY public.queue_counts REPLICA IDENTITY FULL;

CREATE TABLE public.refinery_schema_history (
    version integer NOT NULL,
    name character varying(255),
    applied_on character varying(255),
    checksum character varying(255)
);

CREATE TABLE public.replicas (
    id uuid NOT NULL,
    is_worker boolean NOT NULL,
    vendors text[] NOT NULL COLLATE pg_catalog."C",
    seen_at timestamp with time zone NOT NULL,
    heartbeat_count bigint DEFAULT 0 NOT NULL,
    has_stopped boolean DEFAULT false NOT NULL
);

CREATE TABLE public.sessions (
    token_hash bytea NOT NULL,
    key_id text NOT NULL COLLATE pg_catalog."C",
    expires_at timestamp with time zone NOT NULL
);

CREATE TABLE public.vendor_transaction_claims (
    vendor text NOT NULL COLLATE pg_catalog."C",
    vendor_transaction_id text NOT NULL COLLATE pg_catalog."C",
    operation_id uuid NOT NULL,
    claimed_at timestamp with time zone NOT NULL
);

CREATE TABLE public.vendor_webhooks (
    id uuid NOT NULL,
    operation_id uuid,
    received_at timestamp with time zone NOT NULL,
    vendor text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    event_type text NOT NULL,
    vendor_transaction_id text COLLATE pg_catalog."C",
    kind text COLLATE pg_catalog."C",
    summary text NOT NULL,
    report text,
    named_operation_id uuid
);

CREATE TABLE public.vendors (
    name text NOT NULL COLLATE pg_catalog."C",
    paused_by text,
    circuit text DEFAULT '{}'::text NOT NULL,
    version integer DEFAULT 0 NOT NULL
);

CREATE TABLE public.webhook_deliveries (
    endpoint_id uuid NOT NULL,
    id bigint NOT NULL,
    event_id bigint NOT NULL,
    subject_created_at timestamp with time zone NOT NULL,
    operation_id uuid,
    next_attempt_at timestamp with time zone,
    number integer NOT NULL,
    duration_ms integer NOT NULL,
    http_status integer,
    event_type text NOT NULL COLLATE pg_catalog."C",
    error text
);

CREATE TABLE public.webhook_endpoints (
    id uuid NOT NULL,
    app text COLLATE pg_catalog."C",
    url text NOT NULL,
    types text[] NOT NULL COLLATE pg_catalog."C",
    headers text NOT NULL,
    secrets text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    deleted_at timestamp with time zone,
    version integer DEFAULT 0 NOT NULL,
    cursor bigint NOT NULL,
    rewind_to bigint,
    lease_token uuid,
    locked_until timestamp with time zone,
    consecutive_failures integer DEFAULT 0 NOT NULL,
    has_alert boolean DEFAULT false NOT NULL
)
WITH (fillfactor='50');

CREATE TABLE public.webhook_retries (
    endpoint_id uuid NOT NULL,
    event_id bigint NOT NULL,
    due_at timestamp with time zone NOT NULL,
    attempt_count integer NOT NULL
);

ALTER TABLE ONLY public.activity
    ADD CONSTRAINT activity_pkey PRIMARY KEY (minute, vendor);

ALTER TABLE ONLY public.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_secret_hash_key UNIQUE (secret_hash);

ALTER TABLE ONLY public.apps
    ADD CONSTRAINT apps_pkey PRIMARY KEY (name);

ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (operation_created_at, operation_id, number);

ALTER TABLE ONLY public.backfills
    ADD CONSTRAINT backfills_pkey PRIMARY KEY (name);

ALTER TABLE ONLY public.database_identity
    ADD CONSTRAINT database_identity_pkey PRIMARY KEY (is_only_row);

ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.exceptions
    ADD CONSTRAINT exceptions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.installation
    ADD CONSTRAINT installation_pkey PRIMARY KEY (is_only_row);

ALTER TABLE ONLY public.ledger_entries
    ADD CONSTRAINT ledger_entries_pkey PRIMARY KEY (app, recorded_at, event_id);

ALTER TABLE ONLY public.operations
    ADD CONSTRAINT operations_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.queue
    ADD CONSTRAINT queue_pkey PRIMARY KEY (sort_key, id);

ALTER TABLE ONLY public.refinery_schema_history
    ADD CONSTRAINT refinery_schema_history_pkey PRIMARY KEY (version);

ALTER TABLE ONLY public.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (token_hash);

ALTER TABLE ONLY public.vendor_transaction_claims
    ADD CONSTRAINT vendor_transaction_claims_pkey PRIMARY KEY (vendor, vendor_transaction_id);

ALTER TABLE ONLY public.vendor_webhooks
    ADD CONSTRAINT vendor_webhooks_id_key UNIQUE (id);

ALTER TABLE ONLY public.vendor_webhooks
    ADD CONSTRAINT vendor_webhooks_pkey PRIMARY KEY (vendor, event_id);

ALTER TABLE ONLY public.vendors
    ADD CONSTRAINT vendors_pkey PRIMARY KEY (name);

ALTER TABLE ONLY public.webhook_deliveries
    ADD CONSTRAINT webhook_deliveries_pkey PRIMARY KEY (endpoint_id, id);

ALTER TABLE ONLY public.webhook_endpoints
    ADD CONSTRAINT webhook_endpoints_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.webhook_retries
    ADD CONSTRAINT webhook_retries_pkey PRIMARY KEY (endpoint_id, event_id);

CREATE INDEX alerts_by_age ON public.alerts USING btree (opened_at, id);

CREATE UNIQUE INDEX alerts_open ON public.alerts USING btree (subject, kind) WHERE (resolved_at IS NULL);

CREATE INDEX attempts_vendor_transaction_id ON public.attempts USING btree (hashtextextended(vendor_transaction_id, (0)::bigint)) WHERE (vendor_transaction_id IS NOT NULL);

CREATE INDEX events_by_type ON public.events USING btree (type, audience, id);

CREATE INDEX exceptions_by_age ON public.exceptions USING btree (is_open, opened_at, id);

CREATE INDEX exceptions_by_amount ON public.exceptions USING btree (is_open, amount, id);

CREATE INDEX exceptions_by_assignee ON public.exceptions USING btree (assignee, is_open, opened_at, id) WHERE (assignee IS NOT NULL);

CREATE INDEX exceptions_by_reason ON public.exceptions USING btree (reason, is_open, opened_at, id);

CREATE INDEX exceptions_by_vendor ON public.exceptions USING btree (vendor, is_open, opened_at, id);

CREATE INDEX exceptions_of_payment ON public.exceptions USING btree (payment_id);

CREATE INDEX operations_child_keys ON public.operations USING btree (idempotency_key, created_at) WHERE (kind <> 'payment'::text);

CREATE INDEX operations_children ON public.operations USING btree (payment_id, created_at) WHERE (kind <> 'payment'::text);

CREATE INDEX operations_customer ON public.operations USING btree (customer, created_at) INCLUDE (id) WHERE (customer IS NOT NULL);

CREATE INDEX operations_failed ON public.operations USING btree (app, kind, vendor, created_at) INCLUDE (id) WHERE (released_at IS NOT NULL);

CREATE INDEX operations_listed ON public.operations USING btree (app, kind, vendor, is_waiting_or_failed, created_at) INCLUDE (id);

CREATE UNIQUE INDEX operations_reference ON public.operations USING btree (reference, app, released_at) NULLS NOT DISTINCT WHERE (reference IS NOT NULL);

CREATE INDEX queue_deadline ON public.queue USING btree (deadline) WHERE (deadline IS NOT NULL);

CREATE INDEX queue_due ON public.queue USING btree (vendor, lane, app, due_at) WHERE (due_at IS NOT NULL);

CREATE INDEX queue_fallback ON public.queue USING btree (vendor, due_at) WHERE (routes IS NOT NULL);

CREATE INDEX queue_listed ON public.queue USING btree (status, app, kind, ((vendor || ''::text)), created_at);

CREATE INDEX queue_oldest ON public.queue USING btree (vendor, created_at) WHERE (lane <> 'watch'::text);

CREATE INDEX queue_quarantined ON public.queue USING btree (vendor) WHERE is_quarantined;

CREATE INDEX queue_unscheduled ON public.queue USING btree (deadline) WHERE (lane IS NULL);

CREATE INDEX sessions_by_expiry ON public.sessions USING btree (expires_at);

CREATE INDEX vendor_webhooks_named ON public.vendor_webhooks USING btree (named_operation_id) WHERE ((operation_id IS NULL) AND (named_operation_id IS NOT NULL));

CREATE INDEX vendor_webhooks_unmatched ON public.vendor_webhooks USING btree (received_at, id) WHERE (operation_id IS NULL);

CREATE INDEX webhook_deliveries_failed ON public.webhook_deliveries USING btree (endpoint_id, id) WHERE (error IS NOT NULL);

CREATE INDEX webhook_deliveries_of_subject ON public.webhook_deliveries USING btree (subject_created_at);

CREATE INDEX webhook_endpoints_of_app ON public.webhook_endpoints USING btree (app, created_at, id);

CREATE INDEX webhook_retries_due ON public.webhook_retries USING btree (endpoint_id, due_at);

CREATE TRIGGER count_deletes AFTER DELETE ON public.queue REFERENCING OLD TABLE AS changed_rows FOR EACH STATEMENT EXECUTE FUNCTION public.count_queue_changes();

CREATE TRIGGER count_inserts AFTER INSERT ON public.queue REFERENCING NEW TABLE AS changed_rows FOR EACH STATEMENT EXECUTE FUNCTION public.count_queue_changes();

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_key_id_fkey FOREIGN KEY (key_id) REFERENCES public.api_keys(id) ON DELETE CASCADE;

ALTER TABLE ONLY public.webhook_retries
    ADD CONSTRAINT webhook_retries_endpoint_id_fkey FOREIGN KEY (endpoint_id) REFERENCES public.webhook_endpoints(id) ON DELETE CASCADE;
