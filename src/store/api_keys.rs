//! The `api_keys` and `apps` tables. Only a key's hash is stored. A key has 256 random bits, so a fast hash is enough.

use sha2::{Digest, Sha256};
use sqlx::{query, query_as};
use strum::VariantArray;

use super::columns::{parse_text, skip_undecodable};
use super::{Database, Error, Result};
use crate::domain::{Name, Timestamp, string_enum};

string_enum! {
    /// An app creates and reads its own operations. An operator reads all and resolves exceptions. A viewer only reads.
    pub enum Role { App, Operator, Viewer }
}

impl Role {
    fn get_secret_prefix(self) -> String {
        format!("po_{self}_")
    }
}

#[derive(Clone, Debug)]
pub struct ApiKey {
    pub id: Name,
    pub secret_hash: [u8; 32],
    pub role: Role,
    /// The name of the app or the person.
    pub name: Name,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

impl ApiKey {
    pub fn hash_secret(secret: &str) -> [u8; 32] {
        Sha256::digest(secret).into()
    }

    /// Whether `text` contains the prefix of a secret.
    pub fn appears_in(text: &str) -> bool {
        Role::VARIANTS.iter().any(|role| text.contains(&role.get_secret_prefix()))
    }

    /// The app that this key is restricted to. `None` if it can read the objects of every app.
    pub fn app(&self) -> Option<&Name> {
        (self.role == Role::App).then_some(&self.name)
    }
}

pub(super) struct ApiKeyRow {
    pub id: Name,
    pub secret_hash: Vec<u8>,
    pub role: String,
    pub name: Name,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

impl ApiKeyRow {
    fn decode(self) -> Result<ApiKey> {
        let Self { id, secret_hash, role, name, created_at, revoked_at } = self;
        let secret_hash = secret_hash.try_into().map_err(|_| Error::Fatal("`secret_hash` is not 32 bytes".into()))?;
        Ok(ApiKey { id, secret_hash, role: parse_text("role", &role)?, name, created_at, revoked_at })
    }

    pub fn decode_or_skip(self) -> Option<ApiKey> {
        skip_undecodable("api_keys", self.id.clone(), self.decode())
    }
}

#[derive(Clone)]
pub struct ApiKeyStore {
    database: Database,
}

impl ApiKeyStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Returns the key and its secret, which cannot be retrieved later.
    pub async fn create_key(&self, role: Role, name: &str) -> Result<(ApiKey, String)> {
        let secret = role.get_secret_prefix() + &hex::encode(rand::random::<[u8; 32]>());
        let (id, secret_hash) =
            (format!("key_{}", hex::encode(rand::random::<[u8; 8]>())), ApiKey::hash_secret(&secret));
        let query = query_as!(
            ApiKeyRow,
            r#"WITH app AS (INSERT INTO apps (name) SELECT $4 WHERE $3 = 'app' ON CONFLICT DO NOTHING)
               INSERT INTO api_keys (id, secret_hash, role, name) VALUES ($1, $2, $3, $4)
               RETURNING id, secret_hash, role, name, created_at, revoked_at AS "revoked_at: Timestamp""#,
            id,
            &secret_hash[..],
            <&str>::from(role),
            name
        );
        Ok((self.database.fetch_one(query).await?.decode()?, secret))
    }

    pub async fn list_keys(&self) -> Result<Vec<ApiKey>> {
        let query = query_as!(
            ApiKeyRow,
            r#"SELECT id, secret_hash, role, name, created_at, revoked_at AS "revoked_at: Timestamp"
               FROM api_keys ORDER BY created_at"#
        );
        Ok(self.database.fetch_all(query).await?.into_iter().filter_map(ApiKeyRow::decode_or_skip).collect())
    }

    /// Returns the keys with `secret_hashes` that are not revoked.
    pub async fn find_active_keys(&self, secret_hashes: &[[u8; 32]]) -> Result<Vec<ApiKey>> {
        let query = query_as!(
            ApiKeyRow,
            r#"SELECT id, secret_hash, role, name, created_at, revoked_at AS "revoked_at: Timestamp"
               FROM api_keys WHERE secret_hash = ANY ($1) AND revoked_at IS NULL"#,
            secret_hashes as _
        );
        Ok(self.database.fetch_all(query).await?.into_iter().filter_map(ApiKeyRow::decode_or_skip).collect())
    }

    /// Accepts the secret too, since the id of a leaked key may be unknown.
    pub async fn revoke_key(&self, id_or_secret: &str) -> Result<Option<ApiKey>> {
        let secret_hash = ApiKey::hash_secret(id_or_secret);
        let query = query_as!(
            ApiKeyRow,
            r#"UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1 OR secret_hash = $2
               RETURNING id, secret_hash, role, name, created_at, revoked_at AS "revoked_at: Timestamp""#,
            Some(id_or_secret).filter(|text| text.starts_with("key_")),
            &secret_hash[..]
        );
        self.database.fetch_optional(query).await?.map(ApiKeyRow::decode).transpose()
    }

    /// Every app that has ever had a key.
    pub async fn list_apps(&self) -> Result<Vec<Name>> {
        let rows = self.database.fetch_all(query!("SELECT name FROM apps ORDER BY name")).await?;
        Ok(rows.into_iter().map(|row| row.name.into()).collect())
    }
}
