//! The parameters of `database.url`, host lists, and the checks on the server.

use std::net::TcpListener;

use serde_json::json;

use super::complete_payment;
use crate::harness::{PostgresServer, TestApp, TestResponse, poll_until};

/// Returns the error output of `payonce migrate`, or `None` if it succeeds.
fn get_migration_error(test_app: &mut TestApp, url: &str) -> Option<String> {
    let output = test_app.set("database.url", url).build_command(&["migrate"]).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn libpq_parameters_are_accepted_or_rejected_by_name() {
    let mut test_app = TestApp::new().await;
    let url = test_app.server.postgres.build_url(&test_app.database);
    let supported = "target_session_attrs=primary&keepalives_count=3&tcp_user_timeout=9&sslpassword=unused\
                     &gssencmode=disable&channel_binding=prefer&sslnegotiation=postgres&load_balance_hosts=random\
                     &connect_timeout=5&hostaddr=127.0.0.1";
    assert_eq!(get_migration_error(&mut test_app, &format!("{url}?{supported}")), None);
    for (name, value) in [
        ("channel_binding", "require"),
        ("sslnegotiation", "direct"),
        ("gssencmode", "require"),
        ("target_session_attrs", "standby"),
        ("connect_timeout", "soon"),
        ("colour", "red"),
    ] {
        let error = get_migration_error(&mut test_app, &format!("{url}?{name}={value}")).expect(name);
        assert!(
            error.contains(&format!("`{name}`")) && !error.contains(test_app.server.postgres.password()),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_direct_connection_keeps_its_parameters_and_needs_no_transaction_block() {
    let mut test_app = TestApp::new().await;
    test_app.run_sql(
        "CREATE TABLE observed AS SELECT '' AS settings LIMIT 0;
         CREATE FUNCTION observe() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO observed SELECT concat_ws(' ', current_setting('application_name'), current_setting('work_mem'),
                 EXISTS (SELECT FROM pg_prepared_statements WHERE statement LIKE 'SELECT insert_payments(%'));
             RETURN NULL;
         END $$;
         CREATE TRIGGER observe AFTER INSERT ON operations EXECUTE FUNCTION observe()",
    );
    let url = format!(
        "{}?application_name=billing&options=-c%20work_mem%3D7MB",
        test_app.server.postgres.build_url(&test_app.database)
    );
    complete_payment(&test_app.set("database.url", url).start_replica().await.app, "card").await;
    assert_eq!(test_app.run_sql("TABLE observed"), "billing 7MB t");
}

#[tokio::test]
async fn a_host_list_skips_unresponsive_and_read_only_hosts_and_follows_a_failover() {
    let (mut test_app, standby_directory) =
        (TestApp::with_server(PostgresServer::start(&[]), Default::default()).await, tempfile::tempdir().unwrap());
    let server = test_app.server.clone();
    let primary = &server.postgres;
    primary.create_base_backup(&standby_directory, &["--write-recovery-conf", "--no-sync"]).unwrap();
    let standby = payonce::dev::postgres::Postgres::start(&standby_directory, &[]).unwrap();
    test_app.run_sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
    test_app.run_sql("SELECT pg_reload_conf()");
    // Completes the TCP handshake and never responds.
    let unresponsive = TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = [unresponsive.local_addr().unwrap().port(), standby.port(), primary.port()];
    let hosts = hosts.map(|port| format!("127.0.0.1:{port}")).join(",");
    let url = primary.build_url(&test_app.database).replace(&format!("127.0.0.1:{}", primary.port()), &hosts);
    let replica = test_app.set("database.url", url).start_replica().await;
    let first_payment_id = complete_payment(&replica.app, "before").await;

    primary.crash().unwrap();
    assert!(standby.build_command("pg_ctl").args(["promote", "--silent"]).status().unwrap().success());
    for sql in ["ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()"] {
        assert!(standby.build_command("psql").args(["-Xqc", sql]).output().unwrap().status.success());
    }
    let create_payment = async || {
        Some(TestResponse::fetch(replica.app.build_payment_request("after", json!({}))).await)
            .filter(|response| response.status != 503)
    };
    assert!(poll_until("the promoted standby accepts a payment", create_payment).await.status < 300);
    assert_eq!(replica.app.get_operation(&first_payment_id).await["status"], "succeeded");
}

#[tokio::test]
async fn missing_create_privilege_error_names_the_required_grant() {
    let mut test_app = TestApp::new().await;
    let (role, postgres) = (format!("{}_role", test_app.database), &test_app.server.postgres);
    test_app.run_sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{}'", postgres.password()));
    test_app.run_sql(&format!("CREATE DATABASE {role}"));
    test_app.run_sql(&format!("GRANT ALL ON DATABASE {role} TO {role}"));
    let url = format!("{}?user={role}", postgres.build_url(&role));
    let grant = format!("GRANT CREATE ON SCHEMA public TO {role}");
    assert!(get_migration_error(&mut test_app, &url).unwrap().contains(&grant));

    test_app.database = role;
    test_app.run_sql(&grant);
    assert_eq!(get_migration_error(&mut test_app, &url), None);
}

#[tokio::test]
async fn fsync_may_be_off_only_on_a_server_with_neon_settings() {
    let mut test_app = TestApp::with_dedicated_server().await;
    let url = test_app.server.postgres.build_url(&test_app.database);
    test_app.run_sql("ALTER SYSTEM SET fsync = off");
    test_app.server.postgres.restart().unwrap();
    assert!(get_migration_error(&mut test_app, &url).unwrap().contains("`fsync` is off"));
    test_app.run_sql(&format!(
        "ALTER DATABASE {} SET neon.timeline_id = 'de200bd42b49cc1814412c7e592dd6e9'",
        test_app.database
    ));
    assert_eq!(get_migration_error(&mut test_app, &url), None);
}
