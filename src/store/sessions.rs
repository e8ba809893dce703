//! The `sessions` table. A console session ends when it expires, its user signs out or its key is revoked.

use std::time::Duration;

use sqlx::query;

use super::api_keys::ApiKeyRow;
use super::{ApiKey, Database, Result};

#[derive(Clone)]
pub struct SessionStore {
    database: Database,
}

impl SessionStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Also deletes the expired sessions.
    pub async fn create_session(&self, token: &str, key: &ApiKey, lifetime: Duration) -> Result<()> {
        let token_hash = ApiKey::hash_secret(token);
        let query = query!(
            "WITH expired AS (DELETE FROM sessions WHERE expires_at < now())
             INSERT INTO sessions (token_hash, key_id, expires_at) VALUES ($1, $2, $3)",
            &token_hash[..],
            key.id.as_str(),
            (self.database.now() + lifetime) as _
        );
        self.database.execute(query).await
    }

    /// Returns the hash and the key of each of `token_hashes` whose session has not ended.
    pub async fn find_session_keys(&self, token_hashes: &[[u8; 32]]) -> Result<Vec<([u8; 32], ApiKey)>> {
        let query = query!(
            r#"SELECT token_hash AS "token_hash: [u8; 32]", id, secret_hash, role, name, created_at
               FROM sessions JOIN api_keys ON id = key_id
               WHERE token_hash = ANY ($1) AND expires_at > $2 AND revoked_at IS NULL"#,
            token_hashes as _,
            self.database.now() as _
        );
        let sessions = self.database.fetch_all(query).await?.into_iter().filter_map(|row| {
            let (id, name, created_at) = (row.id.into(), row.name.into(), row.created_at.into());
            let key =
                ApiKeyRow { id, secret_hash: row.secret_hash, role: row.role, name, created_at, revoked_at: None };
            Some((row.token_hash, key.decode_or_skip()?))
        });
        Ok(sessions.collect())
    }

    pub async fn delete_session(&self, token: &str) -> Result<()> {
        let token_hash = ApiKey::hash_secret(token);
        self.database.execute(query!("DELETE FROM sessions WHERE token_hash = $1", &token_hash[..])).await
    }
}
