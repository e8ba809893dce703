.PHONY: run test release postgres openapi sqlx-prepare schema prove mutants drill drill-short bench

run: postgres
	cargo run --release -- dev

test: postgres
	cargo test

# The profile-guided build for production: see docs/deployment.md.
release: postgres
	scripts/build-release

postgres:
	@scripts/install-postgres

openapi:
	cargo run --quiet -- openapi > openapi.yaml

# Regenerates .sqlx. Run it after changing a `query!` statement or a migration.
sqlx-prepare: postgres
	scripts/sqlx-prepare

# Regenerates schema.sql. It needs Postgres 15, because the output of pg_dump differs between versions.
schema: postgres
	UPDATE_SCHEMA=1 cargo test --test it storage::schema_snapshot

# The deep model check and ten million simulated payment lifecycles: see docs/guarantees.md.
PROOF_SURPRISES ?= 4
PROOF_LIVES ?= 10000000
prove:
	PROOF_SURPRISES=$(PROOF_SURPRISES) PROOF_LIVES=$(PROOF_LIVES) cargo test --release --test proof -- --nocapture

# Requires `cargo install cargo-mutants`. Skips mutants that an earlier run caught; delete mutants.out to reset.
mutants:
	cargo mutants --iterate

# These targets accept arguments in ARGS, such as ARGS=--help, and an alternative binary in PAYONCE_BIN.
drill: ARGS ?= --payments 1000000 --kills 200 --crashes 20
drill: postgres
	cargo bench --bench drill -- $(ARGS)

drill-short: postgres
	cargo test --bench drill -- $(ARGS)

bench: postgres
	cargo bench --bench bench -- $(ARGS)
