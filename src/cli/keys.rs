//! `payonce keys`: creates, lists and revokes API keys.

use std::io::Write;

use anyhow::{Context, Result};

use super::output::print_line;
use crate::config::Settings;
use crate::store::Role;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new secret key. It cannot be shown again
    Create(KeyOwner),
    /// List the keys, without their secrets
    List,
    /// Revoke a key. It stops working within 5 seconds
    Revoke {
        /// The id that `keys list` shows, or the secret itself
        key: String,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct KeyOwner {
    /// A key that creates and reads the app's payments. All keys of one app access the same payments
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    app: Option<String>,
    /// A key that reads everything and resolves exceptions. NAME is logged with each action
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    operator: Option<String>,
    /// A key with read-only access to everything
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    viewer: Option<String>,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_valid = (1..=64).contains(&name.chars().count()) && !name.contains(char::is_control);
    is_valid.then(|| name.into()).ok_or("NAME must have 1 to 64 printable characters")
}

pub async fn run(command: Command, settings: Settings) -> Result<()> {
    let store = super::open_store(&settings).await?;
    store.migrator.apply_migrations().await?;
    match command {
        Command::Create(KeyOwner { app, operator, viewer }) => {
            let owners = [(Role::App, app), (Role::Operator, operator), (Role::Viewer, viewer)];
            let (role, name) = owners
                .into_iter()
                .find_map(|(role, name)| Some((role, name?)))
                .context("one of --app, --operator and --viewer is required")?;
            // Idempotency keys are scoped to the app, so a name mistyped in a different letter case would create a new
            // app and could cause a duplicate charge.
            let apps = store.api_keys.list_apps().await?;
            if let Some(existing_app) =
                apps.iter().find(|app| role == Role::App && ***app != name && app.to_lowercase() == name.to_lowercase())
            {
                anyhow::bail!(
                    "--app {name:?} differs only in letter case from the existing app {existing_app:?}; \
                     use that spelling or a distinct name"
                );
            }
            let (key, secret) = store.api_keys.create_key(role, &name).await?;
            let _ = writeln!(std::io::stderr(), "Created {} for the {role} {name}.", key.id);
            // The secret cannot be printed again, so a closed pipe is an error for this command.
            writeln!(std::io::stdout(), "{secret}")
                .with_context(|| format!("cannot write the secret to standard output; revoke {}", key.id))?;
        }
        Command::List => {
            print_line!("{:20}  {:8}  {:27}  {:7}  NAME", "ID", "ROLE", "CREATED", "STATE")?;
            for key in store.api_keys.list_keys().await? {
                let state = if key.revoked_at.is_some() { "revoked" } else { "live" };
                print_line!("{:20}  {:8}  {}  {state:7}  {}", key.id, key.role, key.created_at, key.name)?;
            }
        }
        Command::Revoke { key } => {
            let key = store
                .api_keys
                .revoke_key(key.trim())
                .await?
                .context("no API key matches the given id or secret; `payonce keys list` shows the ids")?;
            print_line!("Revoked {} of the {} {}.", key.id, key.role, key.name)?;
        }
    }
    Ok(())
}
