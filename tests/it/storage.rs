//! Tests of the store: schema changes under a running replica, undecodable rows, the backfill and error classes.

mod connections;

use std::time::Duration;

use payonce::store::{Database, DatabaseSettings, Error, VendorStore};
use serde_json::{Value, json};

use crate::harness::MockResponse::Status;
use crate::harness::{Client, Receiver, TestApp, get_id, wait_until};

const SCHEMA_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/schema.sql");

async fn create_webhook_test_app() -> TestApp {
    let mut test_app = TestApp::new().await;
    test_app.set("webhooks", json!({"allow_networks": ["127.0.0.0/8"], "schedule": ["50ms"]}));
    test_app
}

async fn complete_payment(app: &Client, card: &str) -> String {
    let payment_id = app.create_payment(card).await;
    app.wait_for_final_status(&payment_id, "succeeded").await;
    payment_id
}

async fn get_export_rows(client: &Client) -> Vec<String> {
    client.get("/v1/export?from=2020-01-01&to=2999-12-31").await.text.lines().skip(1).map(String::from).collect()
}

fn get_subject_ids(events: &[Value]) -> Vec<String> {
    events.iter().map(|event| get_id(&event["data"])).collect()
}

#[tokio::test]
async fn a_running_replica_tolerates_a_new_column_in_every_table() {
    let (test_app, receiver) = (create_webhook_test_app().await, Receiver::start(&[Status(500), Status(200)]).await);
    let replica = test_app.start_replica().await;
    let (app, ops) = (&replica.app, &replica.ops);
    let endpoint = receiver.register_endpoint(app, json!({})).await;
    let run_scenario = async |card: &str| {
        let payment_id = complete_payment(app, card).await;
        app.wait_for_final_status(
            &get_id(&app.create_child_operation(&payment_id, "refunds", card, json!({})).await.expect_status(201)),
            "succeeded",
        )
        .await;
        for list in ["payments", "payments?status=pending", "events", "exceptions", "alerts", "vendors"] {
            ops.get(&format!("/v1/{list}")).await.expect_status(200);
        }
        assert!(!app.list_attempts(&payment_id).await.is_empty());
    };
    // The first run prepares the statements and caches their plans.
    run_scenario("before").await;
    receiver.wait_for_requests(3).await;

    for table in test_app.run_sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").lines() {
        test_app.run_sql(&format!("ALTER TABLE {table} ADD added_by_next_release bigint NOT NULL DEFAULT 0"));
    }
    test_app.set_script("tok_drop", &["ok+drop"]);
    run_scenario("tok_drop").await;
    let deliveries_path = format!("/v1/webhook-endpoints/{}/deliveries?status=succeeded", get_id(&endpoint));
    wait_until("all events are delivered", async || {
        app.list(&deliveries_path).await.len() == app.list("/v1/events").await.len()
    })
    .await;
    assert_eq!(get_export_rows(app).await.len(), 4);
    assert!(!replica.read_log().contains("SQLSTATE"), "{}", replica.read_log());
}

#[tokio::test]
async fn the_feed_webhooks_and_export_skip_and_count_undecodable_rows() {
    let (test_app, receiver) = (create_webhook_test_app().await, Receiver::start(&[Status(200)]).await);
    let replica = test_app.start_replica().await;
    let mut payment_ids = Vec::new();
    for card in ["unknown_type", "corrupt_state", "valid", "corrupt_last"] {
        payment_ids.push(complete_payment(&replica.app, card).await);
    }
    for (table, assignment, condition, cards) in [
        ("events", "type = 'payment.disputed'", "operation_id", "'unknown_type'"),
        ("events", "state = '7'", "operation_id", "'corrupt_state', 'corrupt_last'"),
        ("ledger_entries", "kind = 'dispute'", "operation_id", "'unknown_type'"),
        ("operations", "currency = '???'", "id", "'corrupt_state'"),
    ] {
        let ids = format!("SELECT id FROM operations WHERE idempotency_key IN ({cards})");
        test_app.run_sql(&format!("UPDATE {table} SET {assignment} WHERE {condition} IN ({ids})"));
    }

    for client in [&replica.app, &replica.ops] {
        let first_page = client.get("/v1/events?limit=1").await.expect_status(200);
        assert_eq!(get_subject_ids(first_page["data"].as_array().unwrap()), [&*payment_ids[2]]);
        assert_eq!(get_subject_ids(&client.list("/v1/events").await), [&*payment_ids[2]]);
    }
    assert_eq!(replica.app.list("/v1/payments").await.len(), 3);
    assert_eq!(get_export_rows(&replica.app).await.len(), 3);

    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    let redeliver_path = format!("/v1/webhook-endpoints/{}/redeliver", get_id(&endpoint));
    assert!(replica.app.post(&redeliver_path, json!({"since": "2020-01-01T00:00:00Z"})).await.status < 300);
    assert_eq!(get_id(&receiver.wait_for_requests(1).await[0].json()["data"]), payment_ids[2]);
    let is_at_end = "SELECT rewind_to IS NULL AND cursor = (SELECT max(id) FROM events) FROM webhook_endpoints";
    wait_until("the cursor passes the last event", async || test_app.run_sql(is_at_end) == "t").await;

    let metrics = replica.ops.get("/metrics").await.text;
    for table in ["events", "ledger_entries", "operations"] {
        let series = format!("payonce_undecodable_rows_total{{table=\"{table}\"}} ");
        assert!(
            metrics.lines().find_map(|line| line.strip_prefix(&series)).is_some_and(|count| count != "0"),
            "{table}"
        );
    }
}

#[tokio::test]
async fn a_replica_starts_after_a_compatible_migration_by_a_newer_release() {
    let test_app = TestApp::new().await;
    test_app.run_sql(
        "ALTER TABLE operations ADD fee bigint;
         INSERT INTO refinery_schema_history VALUES (999, 'fees', '2040-01-01T00:00:00Z', '1')",
    );
    complete_payment(&test_app.start_replica().await.app, "migrating").await;
    test_app.start_replica_with(&["--no-migrate", "--roles", "api"]).await.app.create_payment("not_migrating").await;
}

#[tokio::test]
async fn an_interrupted_backfill_resumes_and_reproduces_the_export() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let payment_id = complete_payment(&replica.app, "card").await;
    let refund = replica
        .app
        .create_child_operation(&payment_id, "refunds", "refund", json!({"amount": 5}))
        .await
        .expect_status(201);
    replica.app.wait_for_final_status(&get_id(&refund), "succeeded").await;
    replica.app.wait_for_final_status(&replica.app.create_payment("tok_decline").await, "failed").await;
    let expected_rows = get_export_rows(&replica.app).await;
    // 6,000 earlier events make a second batch, and the constraint makes that batch fail.
    test_app.run_sql(
        "INSERT INTO events (id, type, audience, operation_id, state)
         SELECT new_id, type, audience, operation_id, state FROM events, generate_series(1, 6000) new_id
         WHERE type = 'payment.failed';
         TRUNCATE ledger_entries;
         INSERT INTO backfills SELECT 'ledger_entries', 0, max(id) FROM events;
         ALTER TABLE ledger_entries ADD CONSTRAINT interruption CHECK (kind <> 'refund')",
    );
    assert!(!test_app.build_command(&["migrate"]).output().unwrap().status.success());
    assert_eq!(test_app.run_sql("SELECT count(*), (SELECT cursor FROM backfills) FROM ledger_entries"), "5000|5000");
    let output = test_app.build_command(&["serve", "--no-migrate"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("payonce migrate"));

    test_app.run_sql("ALTER TABLE ledger_entries DROP CONSTRAINT interruption");
    std::thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(|| test_app.run_command(&["migrate"])))));
    assert_eq!(test_app.run_sql("SELECT count(*), (SELECT count(*) FROM backfills) FROM ledger_entries"), "6003|0");
    assert_eq!(get_export_rows(&replica.app).await, expected_rows);
}

#[tokio::test]
async fn reads_report_in_flight_payments_without_writing() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica_with(&["--roles", "api"]).await;
    let payment_id = replica.app.create_payment("card").await;
    test_app.run_sql(
        "WITH leased AS (DELETE FROM queue RETURNING id)
         INSERT INTO in_flight_batches (deadline, operation_ids) SELECT now() + '1 hour', array_agg(id) FROM leased",
    );
    assert_eq!(get_id(&replica.app.list("/v1/payments?status=pending").await[0]), payment_id);
    assert_eq!(replica.ops.list("/v1/vendors").await[0]["backlog"], 1);
    assert_eq!(test_app.run_sql("SELECT count(*), (SELECT count(*) FROM queue) FROM in_flight_batches"), "1|0");
}

#[tokio::test]
async fn errors_are_classified_by_sqlstate() {
    let test_app = TestApp::new().await;
    test_app.run_sql(
        "CREATE FUNCTION raise_sqlstate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             RAISE USING ERRCODE = NEW.name, MESSAGE = 'injected', DETAIL = 'row contents';
         END $$;
         CREATE TRIGGER raise_sqlstate BEFORE INSERT ON vendors FOR EACH ROW EXECUTE FUNCTION raise_sqlstate()",
    );
    let settings = DatabaseSettings {
        url: Some(test_app.server.postgres.build_url(&test_app.database).into()),
        ..Default::default()
    };
    let vendors = VendorStore::new(Database::connect(&settings).await.unwrap());
    let classes = [
        (Error::Unavailable as fn(_) -> _, &["08006", "25006", "53100", "57P01"][..]),
        (Error::Timeout, &["57014", "55P03"]),
        (Error::Retryable, &["40001", "40P01"]),
        (Error::Conflict, &["23505"]),
        (Error::Fatal, &["22003", "23514", "42501", "42703"]),
    ];
    for (expected_class, sqlstates) in classes {
        for sqlstate in sqlstates {
            let error = vendors.register_vendors(&[sqlstate.to_string()]).await.unwrap_err();
            assert_eq!(error.to_string(), expected_class(format!("injected (SQLSTATE {sqlstate})")).to_string());
        }
    }
}

#[tokio::test]
async fn an_exhausted_pool_is_a_timeout_that_names_its_setting() {
    let test_app = TestApp::new().await;
    test_app.run_sql(
        "CREATE FUNCTION delay_insert() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(9); RETURN NULL; END $$;
         CREATE TRIGGER delay_insert BEFORE INSERT ON vendors FOR EACH ROW EXECUTE FUNCTION delay_insert()",
    );
    let url = Some(test_app.server.postgres.build_url(&test_app.database).into());
    let database =
        Database::connect(&DatabaseSettings { url, max_connections: 1, notifications: false }).await.unwrap();
    let vendors = VendorStore::new(database.clone());
    // The abandoned statement keeps the only connection.
    let abandoned = tokio::time::timeout(Duration::from_secs(1), vendors.register_vendors(&["acme".into()])).await;
    assert!(abandoned.is_err());
    let error = database.check_writable().await.unwrap_err();
    assert!(matches!(&error, Error::Timeout(message) if message.contains("`database.max_connections`")), "{error}");
}

#[tokio::test]
async fn schema_snapshot_matches_the_migrations() {
    let test_app = TestApp::new().await;
    if !test_app.run_sql("SHOW server_version").starts_with("15.") {
        return eprintln!("skipped: schema.sql is the output of pg_dump 15");
    }
    let mut command = test_app.server.postgres.build_command("pg_dump");
    let dump =
        String::from_utf8(command.args(["--schema-only", "--no-owner", &test_app.database]).output().unwrap().stdout);
    let mut schema = String::from("-- Generated from the migrations by `make schema`. Do not edit.\n");
    for paragraph in dump.unwrap().split("\n\n").map(str::trim) {
        if !["--", "SET ", "\\"].iter().any(|prefix| paragraph.starts_with(prefix)) && !paragraph.is_empty() {
            schema += &format!("\n{paragraph}\n");
        }
    }
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(SCHEMA_PATH, &schema).unwrap();
    }
    assert!(std::fs::read_to_string(SCHEMA_PATH).unwrap() == schema, "schema.sql is outdated: run `make schema`");
}
