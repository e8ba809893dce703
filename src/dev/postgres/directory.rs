//! The directory of one database, locked by one process at a time.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::USER;
use super::installation::{Installation, run_command};

/// Stored in the Postgres data directory, so that a base backup includes it.
const PASSWORD_FILE: &str = "payonce.password";

pub(super) struct DataDirectory {
    pub root: PathBuf,
    pub data: PathBuf,
    lock: File,
}

impl DataDirectory {
    pub fn lock(dir: &Path) -> Result<Self> {
        let describe_error = || format!("cannot use {} for the database", dir.display());
        fs::create_dir_all(dir).with_context(describe_error)?;
        let root = dir.canonicalize().with_context(describe_error)?;
        if root.read_dir().with_context(describe_error)?.next().is_none() && rustix::process::geteuid().is_root() {
            // The server's user needs execute permission. The directory is empty, so granting it exposes nothing.
            let mode = root.metadata()?.permissions().mode();
            fs::set_permissions(&root, Permissions::from_mode(mode | 0o011)).with_context(describe_error)?;
        }
        let lock = open_private_file(&root.join("owner.lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("{} is in use by another payonce: stop that process, or use another directory", root.display())
            }
            locked => locked.with_context(describe_error)?,
        }
        // `pg_basebackup` writes the data files directly into its target directory.
        let data = if root.join("PG_VERSION").exists() { root.clone() } else { root.join("data") };
        Ok(Self { root, data, lock })
    }

    /// Returns the major version in `PG_VERSION`, or `None` if the database is not initialized.
    pub fn read_major_version(&self) -> Result<Option<u32>> {
        let path = self.data.join("PG_VERSION");
        let describe_error = || format!("cannot read {}", path.display());
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => Ok(Some(text.with_context(describe_error)?.trim().parse().with_context(describe_error)?)),
        }
    }

    /// Initializes the database if necessary, and returns its password.
    pub fn ensure_initialized(&self, installation: &Installation) -> Result<String> {
        if self.read_major_version()?.is_none() {
            self.populate_atomically(installation, |data| self.run_initdb(installation, data))?;
        }
        let path = self.data.join(PASSWORD_FILE);
        let password = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(password.trim().to_owned())
    }

    /// Calls `write` on a staging directory and renames it to `self.data`, so that an interruption leaves no partial
    /// data.
    pub fn populate_atomically(
        &self,
        installation: &Installation,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        ensure!(
            installation.can_traverse(&self.root)?,
            "Postgres refuses to run as root, and the user postgres cannot access {}: use a directory that is not in \
             a private one, such as /var/lib/payonce",
            self.root.display()
        );
        let staging_dir = self.root.join("data.unfinished");
        if staging_dir.exists() {
            fs::remove_dir_all(&staging_dir).with_context(|| format!("cannot remove {}", staging_dir.display()))?;
        }
        fs::create_dir(&staging_dir)?;
        fs::set_permissions(&staging_dir, Permissions::from_mode(0o700))?;
        installation.chown_to_server_user(&staging_dir)?;
        write(&staging_dir)?;
        fs::rename(&staging_dir, &self.data).with_context(|| format!("cannot create {}", self.data.display()))?;
        Ok(File::open(&self.root)?.sync_all()?)
    }

    fn run_initdb(&self, installation: &Installation, data: &Path) -> Result<()> {
        let path = self.root.join(PASSWORD_FILE);
        let mut file = open_private_file(&path)?;
        file.set_len(0)?;
        file.write_all(hex::encode(rand::random::<[u8; 16]>()).as_bytes())?;
        file.sync_all()?;
        installation.chown_to_server_user(&path)?;
        // The password is only sent over loopback, so SCRAM would only add latency to every connection.
        let options = ["--auth=password", "--encoding=UTF8", "--locale=C", "--username", USER];
        run_command(installation.build_command("initdb").args(options).arg("--pwfile").arg(&path).arg(data))?;
        fs::rename(&path, data.join(PASSWORD_FILE))?;
        Ok(File::open(data)?.sync_all()?)
    }

    /// Opens the file `name` in `self.root`, creating it with mode 0600.
    pub fn open_file(&self, name: &str) -> Result<File> {
        open_private_file(&self.root.join(name))
    }
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        // Closing does not release the lock if another thread is spawning a child, which shares the file until its
        // exec.
        self.lock.unlock().ok();
    }
}

fn open_private_file(path: &Path) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}
