//! Tests of Postgres deployments: a connection pooler, a standby, TLS, and a restore from backup.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use payonce::dev::postgres::Postgres;
use payonce::sandbox::Options;
use reqwest::Method;
use serde_json::json;
use sqlx::{Connection, Executor, PgConnection};
use tempfile::TempDir;

use crate::harness::{
    Client, Replica, TestApp, TestResponse, build_vendor_settings, generate_certificate, get_id, merge_fields,
    poll_until, start_sandbox, wait_until,
};

/// Creates a payment, retrying with the same idempotency key while the response is 503.
async fn create_payment_with_retries(app: &Client, card: String) -> String {
    let try_create = async || {
        Some(TestResponse::fetch(app.build_payment_request(&card, json!({}))).await)
            .filter(|response| response.status != 503)
    };
    get_id(&poll_until("the payment is acknowledged", try_create).await.json)
}

fn create_readable_temp_dir() -> TempDir {
    let dir = TempDir::new().unwrap();
    std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
    dir
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
#[ignore = "needs pgbouncer"]
async fn pgbouncer_in_transaction_mode_works_without_configuration() {
    let (mut test_app, dir) = (TestApp::new().await, create_readable_temp_dir());
    let (postgres, port) =
        (&test_app.server.postgres, TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    assert!(postgres.build_command("createdb").arg("pooled").status().unwrap().success());
    let user = if rustix::process::geteuid().is_root() { "user = nobody" } else { "" };
    let settings = format!(
        "[databases]\npooled = host=127.0.0.1 port={} user=postgres password={}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n{user}\n",
        postgres.port(),
        postgres.password()
    );
    std::fs::write(dir.path().join("pgbouncer.ini"), settings).unwrap();
    let mut pooler = Command::new("pgbouncer");
    pooler.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap())).arg(dir.path().join("pgbouncer.ini"));
    let _pooler = KillOnDrop(pooler.stderr(Stdio::null()).spawn().unwrap());
    wait_until("pgbouncer listens", async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;

    test_app.set("database.url", format!("postgres://postgres@127.0.0.1:{port}/pooled"));
    let (api, _worker) = tokio::join!(
        test_app.start_replica_with(&["--roles", "api"]),
        test_app.start_replica_with(&["--roles", "worker"])
    );
    let app = &api.app.with_key(&test_app.create_key("app", "shop"));
    let pay_and_refund = async |index: u32| {
        let card = format!("{}{index}", if index.is_multiple_of(4) { "tok_drop" } else { "card" });
        let payment = TestResponse::fetch(
            app.build_payment_request(&card, json!({"reference": card})).header("prefer", "wait=30"),
        )
        .await
        .expect_status(201);
        assert_eq!(payment["status"], "succeeded");
        app.wait_for_final_status(
            &get_id(&app.create_child_operation(&get_id(&payment), "refunds", "r", json!({})).await.expect_status(201)),
            "succeeded",
        )
        .await;
        assert_eq!(app.list(&format!("/v1/payments?reference={card}")).await.len(), 1);
        test_app.assert_ledger_entry_count(&card, 2);
    };
    join_all((0..40).map(pay_and_refund)).await;
    assert_eq!(app.list("/v1/events?type=refund.succeeded").await.len(), 40);
}

#[tokio::test]
async fn failover_to_a_synchronous_standby_under_load_loses_no_payment() {
    let (mut test_app, standby_dir) = (TestApp::with_dedicated_server().await, create_readable_temp_dir());
    let replica = test_app.set("vendors.acme.timeout", "2s").start_replica().await;
    let primary = &test_app.server.postgres;
    primary.create_base_backup(&standby_dir, &["--write-recovery-conf", "--no-sync"]).unwrap();
    let standby = Postgres::start(&standby_dir, &[]).unwrap();
    test_app.run_sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
    test_app.run_sql("SELECT pg_reload_conf()");
    wait_until("the standby is synchronous", async || {
        test_app.run_sql("SELECT sync_state FROM pg_stat_replication") == "sync"
    })
    .await;
    let standby_query = "SELECT has_synchronous_standby FROM database_identity";
    wait_until("the replica has recorded the standby", async || test_app.run_sql(standby_query) == "t").await;

    let run_client = async |client_index: u32| {
        let mut acknowledged = Vec::new();
        for index in 0..30 {
            acknowledged.push(create_payment_with_retries(&replica.app, format!("card{client_index}_{index}")).await);
        }
        acknowledged
    };
    let failover = async {
        wait_until("50 payments are charged", async || test_app.sandbox.get_totals().charges.count >= 50).await;
        primary.crash().unwrap();
        // The standby binds the primary's address, which simulates a floating IP or a DNS update.
        drop(standby);
        let settings = [("port", &*primary.port().to_string()), ("primary_conninfo", "")];
        let promoted = Postgres::start(&standby_dir, &settings).unwrap();
        replica.app.get("/readyz").await.assert_error(503, "database_unavailable");
        assert!(promoted.build_command("pg_ctl").args(["promote", "--silent"]).status().unwrap().success());
        promoted
    };
    let (acknowledged, _promoted) = tokio::join!(join_all((0..10).map(run_client)), failover);

    for payment in acknowledged.concat() {
        replica.app.wait_for_final_status(&payment, "succeeded").await;
    }
    assert_eq!(replica.app.list("/v1/events?type=payment.succeeded").await.len(), 300);
    assert_eq!((test_app.sandbox.get_totals().charges.count, test_app.sandbox.get_totals().violations), (300, 0));
    assert_eq!(replica.ops.list("/v1/alerts").await.len(), 0);
}

/// Postgres reports a commit as successful if its wait for the standby is canceled, so no payonce timeout may cancel
/// that wait.
#[tokio::test]
async fn nothing_is_acknowledged_or_sent_while_the_synchronous_standby_is_missing() {
    let test_app = TestApp::with_dedicated_server().await;
    let replica = test_app.start_replica().await;
    test_app.run_sql("ALTER SYSTEM SET synchronous_standby_names = 'missing'");
    test_app.run_sql("SELECT pg_reload_conf()");
    let sync_wait_query = "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    wait_until("a heartbeat waits for the standby", async || test_app.run_sql(sync_wait_query) == "t").await;
    TestResponse::fetch(replica.app.build_payment_request("card", json!({})))
        .await
        .assert_error(503, "database_unavailable");
    assert_eq!(test_app.list_sends("card").len(), 0);
    let blocked_insert_query =
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE 'SELECT insert_payments(%'";
    assert_eq!(
        [test_app.run_sql(blocked_insert_query), test_app.run_sql("SELECT count(*) FROM operations")],
        ["1", "0"]
    );

    test_app.run_sql("ALTER SYSTEM RESET synchronous_standby_names");
    test_app.run_sql("SELECT pg_reload_conf()");
    replica
        .app
        .wait_for_final_status(&create_payment_with_retries(&replica.app, "card".into()).await, "succeeded")
        .await;
    test_app.assert_ledger_entry_count("card", 1);
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn postgres_tls_verification_follows_sslmode() {
    let (mut test_app, dir) = (TestApp::with_dedicated_server().await, create_readable_temp_dir());
    let url = test_app.server.postgres.build_url(&test_app.database);
    let get_migrate_stderr = |test_app: &mut TestApp, url: String| {
        String::from_utf8(test_app.set("database.url", url).build_command(&["migrate"]).output().unwrap().stderr)
            .unwrap()
    };
    assert!(get_migrate_stderr(&mut test_app, format!("{url}?sslmode=require")).contains("does not support TLS"));

    let [[key, trusted], [_, untrusted]] = ["trusted", "untrusted"].map(|name| generate_certificate(dir.path(), name));
    chown(&key, Some(test_app.server.postgres.data_dir().metadata().unwrap().uid()), None).unwrap();
    for (name, value) in [("ssl", "on"), ("ssl_key_file", &key), ("ssl_cert_file", &trusted), ("ssl_ca_file", &trusted)]
    {
        test_app.run_sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
    }
    test_app.server.postgres.restart().unwrap();
    let wrong_host_url = url.replace("127.0.0.1", "localhost");
    for (url, expected_error) in [
        (format!("{url}?sslmode=verify-full&sslrootcert={untrusted}"), "certificate"),
        (format!("{url}?sslmode=verify-ca&sslrootcert={untrusted}"), "certificate"),
        (format!("{url}?sslmode=require&sslrootcert={untrusted}"), "certificate"),
        (format!("{url}?sslmode=verify-full"), "certificate"),
        (format!("{url}?sslrootcert=system"), "certificate"),
        (format!("{wrong_host_url}?sslmode=verify-full&sslrootcert={trusted}"), "not valid for name"),
        (format!("{url}?sslmode=verify"), "`sslmode` must be"),
        (format!("{url}?sslmode=verify-full&sslrootcert=/nowhere"), "cannot read `sslrootcert`"),
        (format!("{url}?sslcert={trusted}"), "must be set together"),
        (format!("{wrong_host_url}?sslmode=verify-ca&sslrootcert={trusted}"), "the host name is not verified"),
        (format!("{wrong_host_url}?connect_timeout=5&SSLMode=Require"), ""),
        (url.clone(), ""),
    ] {
        let stderr = get_migrate_stderr(&mut test_app, url.clone());
        assert!(stderr.contains(expected_error) && stderr.is_empty() == expected_error.is_empty(), "{url}: {stderr}");
    }

    // The message for `verify-ca` is only a warning.
    test_app
        .set("database.url", format!("{wrong_host_url}?sslmode=verify-ca&sslrootcert={trusted}"))
        .run_command(&["migrate"]);

    test_app.environment = vec![("PGSSLMODE".into(), "verify-full".into())];
    assert!(get_migrate_stderr(&mut test_app, url.clone()).contains("certificate"));

    let mutual_tls_url = format!("{url}?sslmode=verify-full&sslrootcert={trusted}&sslcert={trusted}&sslkey={key}");
    let replica = test_app.set("database.url", mutual_tls_url).start_replica().await;
    replica.app.wait_for_final_status(&replica.app.create_payment("card").await, "succeeded").await;
    let client_certificate_query =
        "SELECT bool_and(client_dn = '/CN=payonce') FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                 WHERE application_name = 'payonce' HAVING bool_and(ssl)";
    assert_eq!(test_app.run_sql(client_certificate_query), "t");
}

#[tokio::test]
async fn database_defaults_do_not_change_commit_durability_or_isolation() {
    for isolation in ["read committed", "repeatable read", "serializable"] {
        let test_app = TestApp::new().await;
        let database = &test_app.database;
        test_app.run_sql(&format!(
        "ALTER DATABASE {database} SET synchronous_commit = off;
         ALTER DATABASE {database} SET default_transaction_isolation = '{isolation}';
         CREATE TABLE seen (settings text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO seen SELECT current_setting('synchronous_commit') || ' ' || current_setting('transaction_isolation');
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR UPDATE ON operations INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION note()"
    ));
        let replica = test_app.start_replica().await;
        replica.app.wait_for_final_status(&replica.app.create_payment("card").await, "succeeded").await;
        assert_eq!(test_app.run_sql("SELECT settings, count(*) > 1 FROM seen GROUP BY 1"), "on read committed|t");
    }
}

#[tokio::test]
async fn every_table_can_be_published_for_logical_replication() {
    let test_app = TestApp::new().await;
    test_app.run_sql("CREATE PUBLICATION everything FOR ALL TABLES");
    // Postgres rejects a DELETE on a published table that has no replica identity, even if no row matches.
    test_app.run_sql(
        &test_app.run_sql("SELECT format('DELETE FROM %I WHERE false;', tablename) FROM pg_publication_tables"),
    );
    let replica = test_app.start_replica().await;
    replica.app.wait_for_final_status(&replica.app.create_payment("card").await, "succeeded").await;
    wait_until("the in-flight batch is deleted", async || {
        test_app.run_sql("SELECT count(*) FROM in_flight_batches") == "0"
    })
    .await;
}

#[tokio::test]
async fn recover_prevents_duplicate_charges_for_payments_missing_from_the_backup() {
    // The vendor retains no idempotency keys, so any resend would be a duplicate charge.
    let mut test_app = TestApp::with_sandbox(Options { key_window: Duration::ZERO, ..Options::default() }).await;
    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    let (pending, backup) = (api.app.create_payment("open").await, create_readable_temp_dir());
    std::fs::write(backup.path().join("dump.sql"), test_app.dump_database()).unwrap();
    let worker = test_app.start_replica().await;
    let later = api.app.create_payment("later").await;
    let expiry = json!({"expires_at": test_app.run_sql("SELECT to_json(now() + interval '3 s') #>> '{}'")});
    let expired = api.app.create_payment_with("expired", expiry.clone()).await;
    for payment in [&pending, &later, &expired] {
        api.app.wait_for_final_status(payment, "succeeded").await;
    }
    let last_event = get_id(api.app.list("/v1/events").await.last().unwrap());
    drop((api, worker));

    let (postgres, restored) = (&test_app.server.postgres, format!("{}_restored", test_app.database));
    assert!(postgres.build_command("createdb").arg(&restored).status().unwrap().success());
    let mut restore = postgres.build_command("psql");
    restore.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &restored, "-f"]).arg(backup.path().join("dump.sql"));
    assert!(restore.output().unwrap().status.success());
    let url = postgres.build_url(&restored);
    assert!(test_app.set("database.url", url).run_command(&["recover"]).starts_with("1 open operations"));

    let replica = test_app.start_replica().await;
    assert_eq!(replica.app.create_payment("later").await, later);
    let is_expired_query = format!("SELECT now() > '{}'", expiry["expires_at"].as_str().unwrap());
    wait_until("`expires_at` is in the past", async || test_app.run_sql(&is_expired_query) == "t").await;
    assert_eq!(replica.app.create_payment_with("expired", expiry).await, expired);
    for (card, payment) in [("open", &pending), ("later", &later), ("expired", &expired)] {
        replica.app.wait_for_final_status(payment, "succeeded").await;
        assert_eq!(replica.app.get_attempt_summary(payment).await, ["lookup succeeded"]);
        test_app.assert_ledger_entry_count(card, 1);
    }
    let new_payment = replica.app.create_payment("new").await;
    replica.app.wait_for_final_status(&new_payment, "succeeded").await;
    assert_eq!(replica.app.get_attempt_summary(&new_payment).await, ["lookup not_found", "send succeeded"]);
    // A feed consumer whose cursor is not in the restored database still receives all later events.
    assert_eq!(
        replica.app.list(&format!("/v1/events?type=payment.succeeded&starting_after={last_event}")).await.len(),
        4
    );
}

#[tokio::test]
async fn payment_lost_in_a_restore_is_found_at_its_fallback_vendor() {
    let (mut test_app, (backup, backup_url)) = (TestApp::new().await, start_sandbox(Options::default()).await);
    test_app.set("vendors.backup", build_vendor_settings(&backup_url)).set_script("lost", &["401"]);
    test_app.set("vendors.no_lookup", merge_fields(build_vendor_settings(&backup_url), json!({"lookup": false})));
    let build_route =
        |vendor: &str| json!({"vendor": "acme", "fallbacks": [{"vendor": vendor, "payment_method": "spare"}]});
    let replica = test_app.start_replica().await;
    let lost = replica.app.create_payment_with("lost", build_route("backup")).await;
    assert_eq!(replica.app.wait_for_final_status(&lost, "succeeded").await["vendor"], "backup");
    replica.stop().await;
    test_app.run_sql("TRUNCATE operations, attempts, ledger_entries, events, in_flight_batches");
    assert!(test_app.run_command(&["recover"]).contains("--fallbacks-checked"));

    let replica = test_app.start_replica().await;
    let Replica { app, ops, .. } = &replica;
    assert_eq!(app.create_payment_with("lost", build_route("backup")).await, lost);
    assert_eq!(app.wait_for_final_status(&lost, "succeeded").await["vendor"], "backup");
    assert_eq!(app.get_attempt_summary(&lost).await, ["lookup not_found", "lookup succeeded"]);
    test_app.assert_ledger_entry_count("lost", 0);

    let new_payment = app.create_payment_with("new", build_route("backup")).await;
    assert_eq!(app.wait_for_final_status(&new_payment, "succeeded").await["vendor"], "acme");
    assert_eq!(app.get_attempt_summary(&new_payment).await, ["lookup not_found", "lookup not_found", "send succeeded"]);

    let halted = app.create_payment_with("halted", build_route("no_lookup")).await;
    let exception = ops.wait_for_exception(&halted, "resend_unsafe").await;
    assert_eq!((&exception["vendor"], test_app.list_sends("halted").len()), (&json!("no_lookup"), 0));
    ops.post_exception_action(&exception, "retry", json!({})).await.assert_error(409, "resend_unsafe");
    replica.stop().await;

    test_app.run_command(&["recover", "--fallbacks-checked"]);
    let replica = test_app.start_replica().await;
    let cleared = replica.app.create_payment_with("cleared", build_route("no_lookup")).await;
    assert_eq!(replica.app.wait_for_final_status(&cleared, "succeeded").await["vendor"], "acme");
    assert_eq!((test_app.list_sends("halted").len(), backup.entries("spare").len()), (0, 1));
}

#[tokio::test]
async fn timed_out_write_is_not_committed() {
    let test_app = TestApp::new().await;
    test_app.run_sql("ALTER TABLE operations ADD CHECK (pg_sleep(10.1) IS NOT NULL)");
    let replica = test_app.start_replica().await;
    TestResponse::fetch(replica.app.build_payment_request("card", json!({})))
        .await
        .assert_error(503, "database_unavailable");
    assert_eq!(test_app.run_sql("SELECT count(*) FROM operations"), "0");
}

#[tokio::test]
async fn writes_blocked_by_a_table_lock_do_not_accumulate_in_postgres() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica_with(&["--roles", "api"]).await;
    let mut lock_connection =
        PgConnection::connect(&test_app.server.postgres.build_url(&test_app.database)).await.unwrap();
    lock_connection.execute("BEGIN; LOCK operations").await.unwrap();
    for _ in 0..2 {
        TestResponse::fetch(replica.app.build_payment_request("card", json!({})))
            .await
            .assert_error(503, "database_unavailable");
    }
    let blocked_insert_query = "SELECT count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND state = 'active' AND query LIKE 'SELECT insert_payments(%'";
    assert_eq!(test_app.run_sql(blocked_insert_query), "0");
    lock_connection.execute("COMMIT").await.unwrap();
    replica.app.create_payment("card").await;
}

#[tokio::test]
async fn abandoned_write_never_commits_and_client_disconnects_add_no_connections() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("database.max_connections", 8).start_replica().await;
    let mut lock_connection =
        PgConnection::connect(&test_app.server.postgres.build_url(&test_app.database)).await.unwrap();
    lock_connection.execute("BEGIN; LOCK operations IN EXCLUSIVE MODE").await.unwrap();
    TestResponse::fetch(replica.app.build_payment_request("card", json!({})))
        .await
        .assert_error(503, "database_unavailable");
    lock_connection.execute("COMMIT; BEGIN; LOCK events").await.unwrap();

    for _ in 0..20 {
        let short_timeout_request =
            replica.app.build_request(Method::GET, "/v1/events").timeout(Duration::from_millis(50));
        drop(short_timeout_request.send().await);
    }
    let blocked_count_query =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    assert!((1..=8).contains(&test_app.run_sql(blocked_count_query).parse().unwrap()));
    lock_connection.execute("COMMIT").await.unwrap();

    assert_eq!(test_app.run_sql("SELECT count(*) FROM operations"), "0");
    let payment = create_payment_with_retries(&replica.app, "card".into()).await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(replica.app.list_attempts(&payment).await.len(), 1);
}
