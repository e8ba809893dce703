//! Tests of configuration loading, `payonce migrate` and `payonce check`.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::TestApp;

const SECRET: &str = "sk_live_0451";

fn expect_failure(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn invalid_setting_fails_startup_and_the_error_names_it_without_its_value() {
    let mut test_app = TestApp::new().await;
    let valid_settings = test_app.settings.clone();
    let cases = [
        ("retry.max_atempts", json!(3), "max_atempts"),
        ("retry.max_attempts", json!(0), "retry.max_attempts"),
        ("retry.max_attempts", json!(SECRET), "retry.max_attempts"),
        ("retry.max_backoff", json!("soon"), "retry.max_backoff"),
        ("retry.initial_backoff", json!("1h"), "retry.initial_backoff"),
        ("server.listen", json!("localhost"), "server.listen"),
        ("server.threads", json!(0), "server.threads"),
        ("default_vendor", json!("nobody"), "default_vendor"),
        ("database.url", json!(format!("mysql://me:{SECRET}@db")), "database.url"),
        ("database.url", Value::Null, "DATABASE_URL"),
        ("vendors.acme.key_window", Value::Null, "vendors.acme.key_window"),
        ("vendors.acme.base_url", json!("http://vendor.example"), "vendors.acme.base_url"),
        ("vendors.acme.api_key_file", json!("/nonexistent"), "vendors.acme.api_key_file"),
        ("vendors", json!({}), "[vendors.NAME]"),
    ];
    for (name, value, expected_text) in cases {
        test_app.settings = valid_settings.clone();
        let stderr = expect_failure(test_app.set(name, value).build_command(&["serve"]));
        assert!(stderr.contains(expected_text) && !stderr.contains(SECRET), "{name}: {stderr}");
    }

    let file = test_app.dir.path().join("broken.toml");
    std::fs::write(&file, format!("[vendors.acme]\napi_key = {SECRET}\n")).unwrap();
    let mut check_command = Command::new(env!("CARGO_BIN_EXE_payonce"));
    check_command.arg("check").arg("--config").arg(file);
    let stderr = expect_failure(check_command);
    assert!(stderr.contains("line 2") && !stderr.contains(SECRET), "{stderr}");
}

#[tokio::test]
async fn environment_variables_override_the_file_and_secrets_load_from_files() {
    let mut test_app = TestApp::new().await;
    let secret = test_app.dir.path().join("secret");
    std::fs::write(&secret, format!("\u{feff}{}\r\n", payonce::sandbox::DEFAULT_API_KEY)).unwrap();
    let variables = [
        ("DATABASE_URL", test_app.server.postgres.build_url(&test_app.database)),
        ("PAYONCE__VENDORS__ACME__API_KEY_FILE", secret.display().to_string()),
        ("PAYONCE__VENDORS__ACME__APPS", "billing, shop".into()),
        ("PAYONCE__VENDORS__ACME__MAX_IN_FLIGHT", "3".into()),
        ("PAYONCE__VENDORS__ACME__LOOKUP", "false".into()),
        ("PAYONCE__VENDORS__ACME__KIND", "HTTP".into()),
    ];
    test_app.environment.extend(variables.map(|(name, value)| (name.into(), value)));
    let replica = test_app
        .set("database.url", "postgres://nowhere.invalid")
        .set("vendors.acme.api_key", "stale")
        .start_replica()
        .await;
    let payment = replica.app.create_payment("tok_drop").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(replica.app.get_attempt_summary(&payment).await, ["send ambiguous", "send succeeded"]);

    let url_file = test_app.dir.path().join("url");
    std::fs::write(&url_file, test_app.server.postgres.build_url(&test_app.database)).unwrap();
    test_app.environment[0].1 = "postgres://nowhere.invalid".into();
    test_app.environment.push(("PAYONCE__DATABASE__URL_FILE".into(), url_file.display().to_string()));
    assert!(test_app.run_command(&["keys", "list"]).contains("shop"));

    test_app.environment.push(("PAYONCE__RETRY__MAX_ATEMPTS".into(), "3".into()));
    assert!(expect_failure(test_app.build_command(&["serve"])).contains("max_atempts"));
}

// The sandbox must respond while this thread is blocked on the command.
#[tokio::test(flavor = "multi_thread")]
async fn default_config_is_valid_with_a_bom_crlf_and_mixed_case_values() {
    let test_app = TestApp::new().await;
    let default_config = include_str!("../../config/payonce.toml");
    let file = test_app.dir.path().join("saved.toml");
    std::fs::write(&file, format!("\u{feff}{}", default_config.replace('\n', "\r\n").replace("\"info\"", "\" INFO\"")))
        .unwrap();
    let mut check = Command::new(env!("CARGO_BIN_EXE_payonce"));
    check
        .arg("check")
        .arg("--config")
        .arg(file)
        .env("DATABASE_URL", test_app.server.postgres.build_url(&test_app.database));
    let output = check
        .env("PAYONCE__VENDORS__ACME__BASE_URL", test_app.settings["vendors"]["acme"]["base_url"].as_str().unwrap())
        .output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(test_app.sandbox.get_call_counts().sends, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn check_reports_invalid_credentials_without_printing_them() {
    let mut test_app = TestApp::new().await;
    let output = test_app.set("vendors.acme.api_key", SECRET).build_command(&["check"]).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(
        !output.status.success() && stdout.contains("ok    database") && stdout.contains("FAIL  vendors.acme"),
        "{stdout}"
    );
    assert!(stdout.contains("/charges") && !stdout.contains(SECRET), "{stdout}");
}

#[tokio::test]
async fn concurrent_migrations_apply_once_and_serve_rejects_an_incompatible_schema() {
    let test_app = TestApp::new().await;
    test_app.run_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    assert!(expect_failure(test_app.build_command(&["serve", "--no-migrate"])).contains("payonce migrate"));
    let processes: Vec<_> =
        (0..8).map(|_| test_app.build_command(&["migrate"]).stdout(Stdio::piped()).spawn().unwrap()).collect();
    let outputs: Vec<_> = processes.into_iter().map(|process| process.wait_with_output().unwrap()).collect();
    assert!(outputs.iter().all(|output| output.status.success()));
    assert_eq!(outputs.iter().filter(|output| output.stdout.starts_with(b"Applied 0")).count(), 7);
    test_app.start_replica_with(&["--no-migrate"]).await.stop().await;

    test_app.run_sql("INSERT INTO refinery_schema_history VALUES (999, 'future', '2040-01-01T00:00:00Z', '1')");
    test_app.run_sql("UPDATE installation SET min_compatible_version = 999");
    for args in [&["serve"][..], &["serve", "--no-migrate"]] {
        assert!(expect_failure(test_app.build_command(args)).contains("V999"));
    }
}

#[tokio::test]
async fn serve_rejects_a_database_with_fsync_off() {
    let test_app = TestApp::with_dedicated_server().await;
    test_app.run_sql("ALTER SYSTEM SET fsync = off");
    test_app.server.postgres.restart().unwrap();
    assert!(expect_failure(test_app.build_command(&["serve"])).contains("fsync"));
}
