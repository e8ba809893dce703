//! API keys, behind a short-lived cache, and console sessions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Error, Result};
use crate::pipeline::{BackgroundTasks, Batcher, lock};
use crate::store::{ApiKey, SessionStore, Store};

/// The longest that a revoked key still works.
const CACHE_TTL: Duration = Duration::from_secs(3);
const FALLBACK_TIMEOUT: Duration = Duration::from_secs(2);

type SecretHash = [u8; 32];

pub struct AuthenticationService {
    /// Holds only active keys, so a new key works immediately and invalid ones use no memory.
    cache: Mutex<HashMap<SecretHash, (Arc<ApiKey>, Instant)>>,
    lookups: Batcher<SecretHash, Option<Arc<ApiKey>>>,
    session_lookups: Batcher<SecretHash, Option<Arc<ApiKey>>>,
    sessions: SessionStore,
}

impl AuthenticationService {
    pub fn start(store: &Store, tasks: &mut BackgroundTasks) -> Self {
        let (api_keys, sessions) = (store.api_keys.clone(), store.sessions.clone());
        // Batched, so that any number of invalid credentials uses one connection.
        let lookups = Batcher::start_reader(tasks, move |hashes| {
            let api_keys = api_keys.clone();
            async move {
                let keys = api_keys.find_active_keys(&hashes).await?.into_iter();
                Ok(align_keys(&hashes, keys.map(|key| (key.secret_hash, key))))
            }
        });
        let session_lookups = Batcher::start_reader(tasks, move |hashes| {
            let sessions = sessions.clone();
            async move { Ok(align_keys(&hashes, sessions.find_session_keys(&hashes).await?)) }
        });
        Self { cache: Mutex::default(), lookups, session_lookups, sessions: store.sessions.clone() }
    }

    /// Returns `None` if `secret` is unknown or revoked.
    pub async fn find_key(&self, secret: &str) -> Result<Option<Arc<ApiKey>>> {
        let (hash, now) = (ApiKey::hash_secret(secret), Instant::now());
        if let Some((key, _)) = lock(&self.cache).get(&hash).filter(|(_, expires_at)| now < *expires_at) {
            return Ok(Some(key.clone()));
        }
        let key = self.lookups.try_submit(hash).await?;
        match &key {
            Some(key) => lock(&self.cache).insert(hash, (key.clone(), now + CACHE_TTL)),
            None => lock(&self.cache).remove(&hash),
        };
        Ok(key)
    }

    /// Like [`Self::find_key`], but while the database is unavailable, accepts a key that was active when last read.
    pub async fn find_key_or_cached(&self, secret: &str) -> Result<Option<Arc<ApiKey>>> {
        let lookup = tokio::time::timeout(FALLBACK_TIMEOUT, self.find_key(secret)).await;
        lookup.unwrap_or(Err(Error::Unavailable)).or_else(|error| {
            lock(&self.cache).get(&ApiKey::hash_secret(secret)).map(|(key, _)| Some(key.clone())).ok_or(error)
        })
    }

    pub async fn create_session(&self, token: &str, key: &ApiKey, lifetime: Duration) -> Result<()> {
        Ok(self.sessions.create_session(token, key, lifetime).await?)
    }

    /// Returns `None` if the session has ended.
    pub async fn find_session_key(&self, token: &str) -> Result<Option<Arc<ApiKey>>> {
        self.session_lookups.try_submit(ApiKey::hash_secret(token)).await
    }

    pub async fn delete_session(&self, token: &str) -> Result<()> {
        Ok(self.sessions.delete_session(token).await?)
    }
}

/// Returns the key that was found for each of `hashes`.
fn align_keys(
    hashes: &[SecretHash],
    found: impl IntoIterator<Item = (SecretHash, ApiKey)>,
) -> Vec<Result<Option<Arc<ApiKey>>>> {
    let keys: HashMap<_, _> = found.into_iter().map(|(hash, key)| (hash, Arc::new(key))).collect();
    hashes.iter().map(|hash| Ok(keys.get(hash).cloned())).collect()
}
