//! The installed Postgres binaries, and the OS user that runs them.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const MIN_VERSION: u32 = 15;

/// Package locations that are not on the PATH: a parent directory, and the name prefix of each version's subdirectory.
/// `scripts/install-postgres` searches the same paths.
const PACKAGE_ROOTS: [(&str, &str); 4] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

pub(super) struct Installation {
    bin_dir: PathBuf,
    /// The uid and gid to run as. Set only for root, because Postgres does not run as root.
    account: Option<(u32, u32)>,
}

impl Installation {
    /// Finds the binaries of the major version `version`, or the newest if it is `None`.
    pub fn find(version: Option<u32>) -> Result<Self> {
        let candidates = list_bin_dirs().filter_map(|dir| Some((detect_major_version(&dir)?, dir)));
        let bin_dir = select_bin_dir(candidates, version)?;
        let account = if rustix::process::geteuid().is_root() {
            Some((get_postgres_account_id("-u")?, get_postgres_account_id("-g")?))
        } else {
            None
        };
        Ok(Self { bin_dir, account })
    }

    pub fn resolve_program(&self, program: &str) -> PathBuf {
        self.bin_dir.join(program)
    }

    pub fn build_command(&self, program: &str) -> Command {
        self.build_server_user_command(self.resolve_program(program))
    }

    pub fn can_traverse(&self, dir: &Path) -> Result<bool> {
        Ok(self.build_server_user_command("test").arg("-x").arg(dir).status().context("cannot run `test`")?.success())
    }

    /// Makes the server's user the owner of a path.
    pub fn chown_to_server_user(&self, path: &Path) -> Result<()> {
        let Some((user, group)) = self.account else { return Ok(()) };
        std::os::unix::fs::lchown(path, Some(user), Some(group))
            .with_context(|| format!("cannot change the owner of {} to postgres", path.display()))
    }

    fn build_server_user_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // The parent's working directory, locale and `PG*` variables must not affect this server.
        command.current_dir("/").env("LC_ALL", "C");
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        command
    }
}

/// Runs `command` to completion and returns its trimmed stdout.
pub(super) fn run_command(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn get_postgres_account_id(flag: &str) -> Result<u32> {
    let id = run_command(Command::new("id").args([flag, "postgres"]))
        .context("Postgres refuses to run as root: create the user postgres, or run this as an ordinary user")?;
    Ok(id.parse()?)
}

fn list_bin_dirs() -> impl Iterator<Item = PathBuf> {
    let on_path: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let packaged = PACKAGE_ROOTS.into_iter().flat_map(|(root, prefix)| {
        let versions = std::fs::read_dir(root).into_iter().flatten().flatten();
        versions
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path().join("bin"))
    });
    on_path.into_iter().chain(packaged).filter(|dir| dir.is_absolute() && dir.join("initdb").exists())
}

/// Parses output such as `postgres (PostgreSQL) 15.4 (Debian 15.4-1)` or `postgres (PostgreSQL) 18beta1`.
fn detect_major_version(bin_dir: &Path) -> Option<u32> {
    let version_output = run_command(Command::new(bin_dir.join("postgres")).arg("--version")).ok()?;
    version_output.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

fn select_bin_dir(candidates: impl Iterator<Item = (u32, PathBuf)>, required_version: Option<u32>) -> Result<PathBuf> {
    let usable = candidates.filter(|&(version, _)| {
        required_version.map_or(version >= MIN_VERSION, |required_version| version == required_version)
    });
    usable.max_by_key(|&(version, _)| version).map(|(_, dir)| dir).with_context(|| match required_version {
        Some(required_version) => format!(
            "this data was created by Postgres {required_version}, whose binaries are not installed: \
             install that version, or use another directory"
        ),
        None => format!(
            "Postgres {MIN_VERSION} or newer is not installed. Run scripts/install-postgres, or one of \
             `apt-get install postgresql`, `dnf install postgresql-server` and `brew install postgresql@17`, \
             or put the directory of its initdb on the PATH"
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select_from_versions(versions: &[u32], required_version: Option<u32>) -> Result<PathBuf> {
        select_bin_dir(versions.iter().map(|&version| (version, version.to_string().into())), required_version)
    }

    #[test]
    fn selects_the_newest_version_unless_the_data_requires_one() {
        assert_eq!(select_from_versions(&[15, 18, 16], None).unwrap(), Path::new("18"));
        assert_eq!(select_from_versions(&[15, 18, 16], Some(16)).unwrap(), Path::new("16"));
    }

    #[test]
    fn missing_binaries_error_includes_the_fix() {
        assert!(select_from_versions(&[14], None).unwrap_err().to_string().contains("scripts/install-postgres"));
        assert!(select_from_versions(&[18], Some(15)).unwrap_err().to_string().contains("created by Postgres 15"));
    }
}
