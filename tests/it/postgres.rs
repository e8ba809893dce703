//! Tests of the private Postgres server.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use payonce::dev::postgres::Postgres;
use rustix::process::geteuid;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

const NOBODY_UID: u32 = 65534;
const OWNER_DIR_VARIABLE: &str = "PRIVATE_POSTGRES_TEST_DIR";

/// Uses `/tmp`, because `TMPDIR` may be inaccessible to the user that Postgres runs as.
fn create_temp_dir() -> TempDir {
    tempfile::tempdir_in("/tmp").unwrap()
}

fn run_sql(postgres: &Postgres, query: &str) -> String {
    let output = postgres.build_command("psql").args(["-XAtqc", query]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn expect_start_error(result: anyhow::Result<Postgres>) -> String {
    format!("{:#}", result.err().expect("expected Postgres::start to fail"))
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out after 60s waiting for the condition");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

#[test]
fn data_survives_a_crash_a_restart_and_a_new_owner_process() {
    let temp_dir = create_temp_dir();
    let dir = temp_dir.path().join("a path too long for a socket ".repeat(5));
    let thread_result =
        std::thread::scope(|scope| scope.spawn(|| Postgres::start(&dir, &[("work_mem", "7MB")])).join());
    let postgres = thread_result.unwrap().unwrap();
    run_sql(&postgres, "CREATE TABLE kept AS SELECT 42");
    assert!(expect_start_error(Postgres::start(&dir, &[])).contains("in use by another payonce"));

    let port = postgres.port();
    postgres.crash().unwrap();
    assert!(!is_listening(port));
    postgres.restart().unwrap();
    assert!(fs::read_to_string(dir.join("postgres.log")).unwrap().contains("automatic recovery"));
    assert_eq!(
        run_sql(&postgres, "SELECT *, current_setting('work_mem'), inet_server_port() FROM kept"),
        format!("42|7MB|{port}")
    );

    drop(postgres);
    assert!(!is_listening(port));
    assert!(expect_start_error(Postgres::start(&dir, &[("no_such_setting", "1")])).contains("no_such_setting"));
    assert_eq!(run_sql(&Postgres::start(&dir, &[]).unwrap(), "TABLE kept"), "42");
}

#[tokio::test]
async fn connections_require_loopback_and_the_password() {
    let dir = create_temp_dir();
    fs::set_permissions(&dir, Permissions::from_mode(0o700)).unwrap();
    let postgres = Postgres::start(&dir, &[("listen_addresses", "localhost")]).unwrap();
    let url = postgres.build_url("postgres");
    let mut connection = PgConnection::connect(&url).await.unwrap();
    let query = "SELECT current_setting('listen_addresses'), current_setting('unix_socket_directories')";
    let listen_settings: (String, String) = sqlx::query_as(query).fetch_one(&mut connection).await.unwrap();
    assert_eq!(listen_settings, ("127.0.0.1".into(), String::new()));
    let error = PgConnection::connect(&url.replace(postgres.password(), "wrong")).await.unwrap_err();
    assert!(error.to_string().contains("password authentication failed"), "{error}");
    assert_eq!(postgres.data_dir().metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_base_backup_starts_as_a_standby_and_can_be_promoted() {
    let (primary_dir, standby_dir) = (create_temp_dir(), create_temp_dir());
    let primary = Postgres::start(&primary_dir, &[]).unwrap();
    primary.create_base_backup(&standby_dir, &["--write-recovery-conf", "--no-sync"]).unwrap();
    run_sql(&primary, "CREATE TABLE later AS SELECT 1");
    // Both the directory that pg_basebackup wrote and its parent are valid arguments.
    for dir in [standby_dir.path().to_owned(), standby_dir.path().join("data")] {
        assert_eq!(run_sql(&Postgres::start(dir, &[]).unwrap(), "SELECT pg_is_in_recovery()"), "t");
    }
    let standby = Postgres::start(&standby_dir, &[]).unwrap();
    wait_until(|| run_sql(&standby, "SELECT to_regclass('later')") == "later");
    primary.crash().unwrap();
    assert_eq!(run_sql(&standby, "SELECT pg_promote()"), "t");
    assert_eq!(run_sql(&standby, "INSERT INTO later VALUES (2) RETURNING *"), "2");
}

#[test]
fn directory_with_a_private_parent_works_except_for_root() {
    let home = create_temp_dir();
    fs::set_permissions(&home, Permissions::from_mode(0o700)).unwrap();
    let started = Postgres::start(home.path().join("database"), &[]);
    if geteuid().is_root() {
        assert!(expect_start_error(started).contains("/var/lib/payonce"));
    } else {
        assert_eq!(run_sql(&started.unwrap(), "SELECT 1"), "1");
    }
}

#[test]
fn server_exits_when_its_owner_receives_sigkill() {
    // When run as root, also tests an unprivileged user.
    for user in [None].into_iter().chain(geteuid().is_root().then_some(Some(NOBODY_UID))) {
        let dir = create_temp_dir();
        let mut program = std::env::current_exe().unwrap();
        if user.is_some() {
            // The build directory may be inaccessible to that user. Copying in this process could cause ETXTBSY on
            // exec, because a child that another test is spawning would inherit the open file.
            let copy = dir.path().join("owner");
            assert!(Command::new("cp").arg(&program).arg(&copy).status().unwrap().success());
            program = copy;
        }
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        chown(&dir, user, user).unwrap();
        let mut command = Command::new(program);
        command
            .args(["postgres::run_owner_process", "--exact", "--ignored", "--nocapture"])
            .env(OWNER_DIR_VARIABLE, dir.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        if let Some(user) = user {
            command.uid(user).gid(user);
        }
        for run_count in 1..=2 {
            let mut owner = command.spawn().unwrap();
            let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines().map(Result::unwrap);
            let owner_output = lines.find_map(|line| Some(line.split_once("owner: ")?.1.to_owned())).unwrap();
            let (port, row_count) = owner_output.split_once(' ').unwrap();
            assert_eq!(row_count, run_count.to_string());
            owner.kill().unwrap();
            owner.wait().unwrap();
            wait_until(|| !is_listening(port.parse().unwrap()));
        }
        wait_until(|| !dir.path().join("data/postmaster.pid").exists());
    }
}

#[test]
#[ignore = "the process that `server_exits_when_its_owner_receives_sigkill` kills"]
fn run_owner_process() {
    let Some(dir) = std::env::var_os(OWNER_DIR_VARIABLE) else { return };
    let postgres = Postgres::start(dir, &[]).unwrap();
    let row_count = run_sql(
        &postgres,
        "CREATE TABLE IF NOT EXISTS runs (); INSERT INTO runs DEFAULT VALUES; SELECT count(*) FROM runs",
    );
    println!("owner: {} {row_count}", postgres.port());
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
