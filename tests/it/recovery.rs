//! A restore or a lossy failover is detected without `payonce recover`.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use payonce::dev::postgres::Postgres;
use payonce::sandbox::Options;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{PostgresServer, Replica, TestApp, TestResponse, get_id, poll_until, wait_until};
use crate::vendor_evidence::{WEBHOOK_SECRET, post_success_webhook};

/// The vendor retains no idempotency key, so any second send would be a second charge.
async fn create_app_without_deduplication() -> TestApp {
    TestApp::with_server(PostgresServer::start(&[]), Options { key_window: Duration::ZERO, ..Options::default() }).await
}

fn create_backup_directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    std::fs::set_permissions(&directory, PermissionsExt::from_mode(0o755)).unwrap();
    directory
}

/// Loads `dump` into a new database, and points the next replica at it.
fn restore_dump(test_app: &mut TestApp, dump: &str) {
    let (postgres, database) = (&test_app.server.postgres, format!("{}_restored", test_app.database));
    let path = test_app.dir.path().join("dump.sql");
    std::fs::write(&path, dump).unwrap();
    assert!(postgres.build_command("createdb").arg(&database).status().unwrap().success());
    let input = std::fs::File::open(path).unwrap();
    let output =
        postgres.build_command("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &database]).stdin(input).output();
    assert!(output.unwrap().status.success());
    let url = postgres.build_url(&database);
    test_app.set("database.url", url);
}

async fn wait_for_alerts(replica: &Replica) -> Vec<Value> {
    let list_alerts = async || replica.ops.get("/v1/alerts?status=open").await.json["data"].as_array().cloned();
    poll_until("an alert", async || list_alerts().await.filter(|alerts| !alerts.is_empty())).await
}

async fn pay_until_accepted(replica: &Replica, card: &str) -> String {
    let post = async || {
        Some(TestResponse::fetch(replica.app.build_payment_request(card, json!({}))).await)
            .filter(|reply| reply.status != 503)
    };
    get_id(&poll_until("the payment is accepted", post).await.json)
}

/// Requires one alert, and that neither the payment in the backup nor the lost one is charged again.
async fn assert_recovered(test_app: &TestApp, replica: &Replica, open_payment: &str) {
    let lost_payment = pay_until_accepted(replica, "lost").await;
    let alerts = wait_for_alerts(replica).await;
    assert_eq!(
        (alerts.len(), &alerts[0]["kind"], &alerts[0]["vendor"]),
        (1, &json!("database_restored"), &Value::Null)
    );
    for (card, payment) in [("open", open_payment), ("lost", &lost_payment)] {
        replica.app.wait_for_final_status(payment, "succeeded").await;
        test_app.assert_ledger_entry_count(card, 1);
    }
}

#[tokio::test]
async fn a_restored_dump_is_detected_and_the_alert_resolves_when_the_recovery_ends() {
    let mut test_app = create_app_without_deduplication().await;
    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    let (open_payment, dump) = (api.app.create_payment("open").await, test_app.dump_database());
    let worker = test_app.start_replica().await;
    api.app.wait_for_final_status(&open_payment, "succeeded").await;
    api.app.wait_for_final_status(&api.app.create_payment("lost").await, "succeeded").await;
    drop((api, worker));

    restore_dump(&mut test_app, &dump);
    let replica = test_app.start_replica().await;
    assert_recovered(&test_app, &replica, &open_payment).await;
    test_app.run_command(&["recover", "--caution", "0s"]);
    wait_until("the alert resolves", async || replica.ops.list("/v1/alerts?status=open").await.is_empty()).await;
}

#[tokio::test]
async fn an_older_copy_under_a_running_worker_is_detected_before_anything_is_sent() {
    for (is_promoted, is_replica_restarted) in [(true, false), (false, false), (false, true)] {
        let (test_app, backup_directory) = (create_app_without_deduplication().await, create_backup_directory());
        let (primary, api) = (&test_app.server.postgres, test_app.start_replica_with(&["--roles", "api"]).await);
        let open_payment = api.app.create_payment("open").await;
        let options: &[&str] = if is_promoted { &["--no-sync", "--write-recovery-conf"] } else { &["--no-sync"] };
        primary.create_base_backup(&backup_directory, options).unwrap();
        drop(api);
        let replica = test_app.start_replica().await;
        replica.app.wait_for_final_status(&open_payment, "succeeded").await;
        replica.app.wait_for_final_status(&replica.app.create_payment("lost").await, "succeeded").await;

        primary.crash().unwrap();
        let survivor = (!is_replica_restarted).then_some(replica);
        let settings = [("port", &*primary.port().to_string()), ("primary_conninfo", "")];
        let copy = Postgres::start(&backup_directory, &settings).unwrap();
        if is_promoted {
            assert!(copy.build_command("pg_ctl").args(["promote", "--silent"]).status().unwrap().success());
        }
        let replica = match survivor {
            Some(replica) => replica,
            None => test_app.start_replica().await,
        };
        assert_recovered(&test_app, &replica, &open_payment).await;
    }
}

#[tokio::test]
async fn a_crash_under_a_running_replica_or_a_restart_after_a_clean_stop_is_no_restore() {
    let test_app = TestApp::with_dedicated_server().await;
    let replica = test_app.start_replica().await;
    test_app.server.postgres.crash().unwrap();
    test_app.server.postgres.restart().unwrap();
    replica.app.wait_for_final_status(&pay_until_accepted(&replica, "after_crash").await, "succeeded").await;
    replica.stop().await;
    test_app.server.postgres.restart().unwrap();

    let replica = test_app.start_replica().await;
    replica.app.wait_for_final_status(&replica.app.create_payment("after_restart").await, "succeeded").await;
    assert_eq!(replica.ops.list("/v1/alerts").await.len(), 0);
}

#[tokio::test]
async fn a_success_that_arrives_before_a_lost_payment_is_repeated_prevents_its_send() {
    let mut test_app = create_app_without_deduplication().await;
    let replica = test_app
        .set("vendors.acme.lookup", false)
        .set("vendors.acme.webhook_secret", WEBHOOK_SECRET)
        .start_replica()
        .await;
    let dump = test_app.dump_database();
    let payment = replica.app.create_payment("lost").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    drop(replica);

    restore_dump(&mut test_app, &dump);
    let replica = test_app.start_replica().await;
    post_success_webhook(&replica.app, &payment).await;
    assert_eq!(replica.app.create_payment("lost").await, payment);
    assert_eq!(replica.app.wait_for_final_status(&payment, "succeeded").await["vendor_transaction_id"], "ch_webhook");
    test_app.assert_ledger_entry_count("lost", 1);
}
