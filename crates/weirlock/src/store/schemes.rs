//! Which store each kind of URL stands for.

use std::sync::Arc;

use weirlock_core::internal::PolicyErrorInternals;
use weirlock_core::policy::Storage;
use weirlock_core::policy::store_url::{RedisUrl, StoreUrl};

use super::Store;
use super::fallback::Fallback;
use super::table::{TableControl, TableStore};
#[cfg(feature = "redis")]
use super::{prefetch::Prefetch, redis, refusal_cache::RefusalCache};
use crate::control::ControlSource;
use crate::host::Host;
use crate::host::location;
use crate::runtime::clock::Clock;
use crate::{Error, PolicyError};

/// Checks the settings, and opens nothing.
pub(crate) fn check(storage: &Storage) -> Result<(), Error> {
    let StoreUrl::Redis(url) = &storage.url else { return Ok(()) };
    connector(url, storage).map(drop)
}

/// The store, for decisions and for the operator. It starts no thread and opens no socket.
pub(crate) fn open(host: &Arc<Host>) -> Result<(Arc<dyn Store>, ControlSource), Error> {
    match &host.storage.url {
        #[cfg(feature = "redis")]
        StoreUrl::Redis(url) => {
            let connector = connector(url, &host.storage)?;
            let control = redis_control(Arc::clone(&connector), host.clock.clone());
            let redis = Prefetch::new(redis::Redis::new(connector, host), host);
            Ok((Arc::new(Fallback::new(RefusalCache::new(redis, host), host)), control))
        }
        _ => {
            let store = Fallback::new(TableStore::new(host), host);
            Ok((Arc::new(store), table_control(TableControl::of(host))))
        }
    }
}

/// The store alone, for tests that compare stores.
#[cfg(test)]
pub(crate) fn open_unwrapped(host: &Arc<Host>) -> Box<dyn Store> {
    match &host.storage.url {
        StoreUrl::Redis(url) => {
            Box::new(redis::Redis::new(connector(url, &host.storage).unwrap(), host))
        }
        _ => Box::new(TableStore::new(host)),
    }
}

#[cfg(test)]
pub(crate) fn with_fallback(store: impl Store + 'static, host: &Arc<Host>) -> Arc<dyn Store> {
    Arc::new(Fallback::new(store, host))
}

/// Connects an operator to the store of an existing app. This never creates a store.
pub(crate) fn control_source(storage: &Storage, clock: Clock) -> Result<ControlSource, Error> {
    check(storage)?;
    Ok(match &storage.url {
        #[cfg(feature = "redis")]
        StoreUrl::Redis(url) => redis_control(connector(url, storage)?, clock),
        StoreUrl::Memory => {
            let why = "memory:// is inside the app's process, out of reach from here: \
                       give the app local:// or Redis";
            return Err(Error::Store(why.into()));
        }
        _ => {
            let location::Opened { table, saved } = location::open_existing(storage, &clock)?;
            table_control(TableControl::new(table, saved, clock))
        }
    })
}

fn table_control(control: TableControl) -> ControlSource {
    Arc::new(move || Box::new(control.clone()))
}

#[cfg(feature = "redis")]
fn redis_control(connector: Arc<redis::Connector>, clock: Clock) -> ControlSource {
    Arc::new(move || Box::new(redis::RedisControl::new(&connector, clock.clone())))
}

#[cfg(feature = "redis")]
fn connector(url: &RedisUrl, storage: &Storage) -> Result<Arc<redis::Connector>, Error> {
    let connector = redis::Connector::new(url, storage).map(Arc::new);
    Ok(connector.map_err(|fault| PolicyError::new(format!("store: {fault}")))?)
}

#[cfg(not(feature = "redis"))]
fn connector(_: &RedisUrl, _: &Storage) -> Result<(), Error> {
    Err(PolicyError::new(r#"store: this build lacks the Cargo feature "redis""#).into())
}
