//! Configures the macros that read files at compile time.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-env-changed=SQLX_OFFLINE_DIR");
    // Without this, `query!` would connect to a `DATABASE_URL` that is meant for running payonce.
    // Only `make sqlx-prepare` sets `SQLX_OFFLINE_DIR`.
    if std::env::var_os("SQLX_OFFLINE_DIR").is_none() {
        println!("cargo::rustc-env=SQLX_OFFLINE=true");
    }
}
