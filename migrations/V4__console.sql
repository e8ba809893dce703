-- Who is signed in to the console. Only the hash of a session's token is stored.
CREATE TABLE sessions (
    token_hash bytea PRIMARY KEY,
    key_id text COLLATE "C" NOT NULL REFERENCES api_keys ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);

CREATE INDEX sessions_by_expiry ON sessions (expires_at);

-- What the charts are drawn from, so that they cost the same however many payments there are.
CREATE TABLE activity (
    minute timestamptz NOT NULL,
    vendor text COLLATE "C" NOT NULL,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    unknown bigint NOT NULL,
    calls bigint NOT NULL,
    call_micros bigint NOT NULL,
    slowest_micros bigint NOT NULL,
    PRIMARY KEY (minute, vendor)
);

-- A payment's id follows from its key. That of a refund, capture or cancel depends on its payment's too.
CREATE INDEX operations_follow_up_keys ON operations (idempotency_key, created_at) WHERE kind <> 'payment';
