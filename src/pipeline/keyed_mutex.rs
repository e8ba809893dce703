//! An asynchronous mutex for each key. It uses memory only while a key is locked or awaited.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

use super::lock;

pub struct KeyedMutex<K>(Mutex<HashMap<K, Arc<tokio::sync::Mutex<()>>>>);

pub struct KeyGuard<K: Eq + Hash> {
    owner: Arc<KeyedMutex<K>>,
    key: K,
    guard: Option<OwnedMutexGuard<()>>,
}

impl<K> Default for KeyedMutex<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Copy + Eq + Hash> KeyedMutex<K> {
    /// Waiters acquire the lock in FIFO order. Also returns whether the key was locked already.
    pub async fn lock_key(self: &Arc<Self>, key: K) -> (KeyGuard<K>, bool) {
        // Created before the wait, so that a cancelled waiter also removes an unused entry.
        let mut key_guard = KeyGuard { owner: self.clone(), key, guard: None };
        let mutex = lock(&self.0).entry(key).or_default().clone();
        let has_waited = Arc::strong_count(&mutex) > 2;
        key_guard.guard = Some(mutex.lock_owned().await);
        (key_guard, has_waited)
    }
}

impl<K: Eq + Hash> Drop for KeyGuard<K> {
    fn drop(&mut self) {
        let mut mutexes = lock(&self.owner.0);
        self.guard = None;
        if mutexes.get(&self.key).is_some_and(|mutex| Arc::strong_count(mutex) == 1) {
            mutexes.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_locked_key_blocks_only_itself_and_leaves_no_entry() {
        let mutexes = Arc::<KeyedMutex<u8>>::default();
        let guard = mutexes.lock_key(1).await;
        assert_eq!([1, 2].map(|key| mutexes.lock_key(key).now_or_never().is_some()), [false, true]);
        drop(guard);
        assert!(lock(&mutexes.0).is_empty());
    }
}
