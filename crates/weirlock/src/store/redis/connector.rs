//! Opening connections, and naming what goes wrong with them.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError, ServerErrorKind, cmd,
};
use tokio::task::JoinSet;
use weirlock_core::policy::Storage;
use weirlock_core::policy::store_url::{Endpoint, Login, RedisUrl, Topology};
use weirlock_core::text::{decode, one_line};

use super::keys::Keys;
use super::transport::{self, Connection, Secure};
use crate::fault::{Cause, Fault};
use crate::{files, tls};

/// Everything that it takes to reach one Redis store.
#[derive(Debug)]
pub(crate) struct Connector {
    pub(super) url: RedisUrl,
    pub(super) keys: Keys,
    /// How long a decision may take.
    pub(super) timeout: Duration,
    /// Providers put clusters behind plain URLs, so these two may also be learnt from errors.
    has_slots: AtomicBool,
    is_cluster: AtomicBool,
    /// How many times the connection for decisions has been reopened. The host name may lead to
    /// another server each time.
    pub(super) generation: AtomicU64,
    /// Whether Redis may hold counts of version 1 of the stored formats.
    pub(super) has_former_counts: AtomicBool,
}

/// A connection for decisions, and the task that runs it. That ends if the server hangs up.
pub(super) type Link = (MultiplexedConnection, JoinSet<()>);

impl Connector {
    /// Fails if the URL names files that can't serve.
    pub(crate) fn new(url: &RedisUrl, storage: &Storage) -> Result<Self, Fault> {
        let is_cluster = url.topology == Topology::Cluster;
        let connector = Self {
            url: url.clone(),
            keys: Keys::new(storage.name()),
            timeout: Duration::from_millis(storage.timeout),
            has_slots: is_cluster.into(),
            is_cluster: is_cluster.into(),
            generation: 0.into(),
            has_former_counts: false.into(),
        };
        password_of(&url.login)?;
        connector.secure(&url.endpoints[0]).map(|_| connector)
    }

    /// Whether one script can use only keys with one tag.
    pub(super) fn has_slots(&self) -> bool {
        self.has_slots.load(Relaxed)
    }

    /// Whether each tag has to be sent to its own node.
    pub(super) fn is_cluster(&self) -> bool {
        self.is_cluster.load(Relaxed)
    }

    /// Learns of a cluster behind a plain URL. Returns whether `error` is a sign of one.
    pub(super) fn learn_from(&self, error: &RedisError) -> bool {
        let ErrorKind::Server(kind) = error.kind() else { return false };
        let is_redirect = matches!(kind, ServerErrorKind::Moved | ServerErrorKind::Ask);
        let is_sign = self.url.topology == Topology::Single
            && (is_redirect || kind == ServerErrorKind::CrossSlot);
        self.has_slots.fetch_or(is_sign, Relaxed);
        self.is_cluster.fetch_or(is_sign && is_redirect, Relaxed);
        is_sign
    }

    /// How long anything but a decision may take. A connection needs DNS and several round trips.
    pub(super) fn control_timeout(&self) -> Duration {
        (2 * self.timeout).max(Duration::from_secs(1))
    }

    pub(super) async fn connect(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        let stream = transport::open(endpoint, self.secure(endpoint)?).await;
        let stream = stream.map_err(|error| self.fault(&error.into()))?;
        let mut settings =
            RedisConnectionInfo::default().set_db(self.url.database.into()).set_skip_set_lib_name();
        if let Some(username) = &self.url.login.username {
            settings = settings.set_username(username);
        }
        if let Some(password) = password_of(&self.url.login)? {
            settings = settings.set_password(password);
        }
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let opened = MultiplexedConnection::new_with_config(&settings, stream, config).await;
        let (connection, driver) = opened.map_err(|e| self.fault(&e))?;
        let mut task = JoinSet::new();
        task.spawn_local(driver);
        Ok((connection, task))
    }

    pub(super) fn connect_blocking(&self, endpoint: &Endpoint) -> Result<Connection, Fault> {
        self.blocking(endpoint, &self.url.login, self.url.database)
    }

    pub(super) fn connect_to_sentinel(&self, endpoint: &Endpoint) -> Result<Connection, Fault> {
        self.blocking(endpoint, &self.url.sentinel_login, 0)
    }

    fn blocking(
        &self,
        endpoint: &Endpoint,
        login: &Login,
        database: u16,
    ) -> Result<Connection, Fault> {
        let secure = self.secure(endpoint)?;
        let password = password_of(login)?;
        let connect = || {
            let mut connection = Connection::open(endpoint, secure, self.control_timeout())?;
            if let Some(password) = &password {
                connection.query::<()>(cmd("AUTH").arg(&login.username).arg(password))?;
            }
            if database != 0 {
                connection.query::<()>(cmd("SELECT").arg(database))?;
            }
            Ok(connection)
        };
        connect().map_err(|error| self.fault(&error))
    }

    fn secure(&self, endpoint: &Endpoint) -> Result<Secure, Fault> {
        let secure =
            |settings| Ok((tls::config(settings, &self.url.endpoints)?, tls::name_of(endpoint)?));
        self.url.tls.as_ref().map(secure).transpose()
    }

    /// What `error` means for an operator.
    pub(super) fn fault(&self, error: &RedisError) -> Fault {
        let mut said = match (error.code(), error.detail()) {
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        };
        // A server that doesn't know AUTH repeats its arguments.
        let logins = [&self.url.login, &self.url.sentinel_login];
        let mut passwords = logins.into_iter().filter_map(|login| password_of(login).ok()?);
        if said.contains('\'') && passwords.any(|password| is_quoted_in(&password, &said)) {
            said.truncate(said.find("with args").unwrap_or(0));
        }
        let mentions = |words: &[&str]| words.iter().any(|word| said.contains(word));
        let (cause, meaning) = if error.kind() == ErrorKind::AuthenticationFailed
            || mentions(&["WRONGPASS", "ERR AUTH"])
        {
            (Cause::Login, "wrong password or user name")
        } else if mentions(&["NOAUTH"]) {
            (Cause::Login, "the server wants a password")
        } else if mentions(&[
            "NOPERM",
            "no permissions",
            "ACL",
            "can't run this command",
            "can't access",
        ]) {
            (Cause::Permission, "an ACL permission is missing")
        } else if mentions(&["OOM "]) {
            (Cause::Memory, "Redis is out of memory")
        } else if mentions(&["READONLY"]) {
            (Cause::Role, "the server is a replica")
        } else if error.redirect_node().is_some() {
            (Cause::Role, "the server is a cluster node without this slot")
        } else if mentions(&["certificate", "Certificate", "TLS", "fatal alert", "corrupt message"])
        {
            (Cause::Tls, "TLS failed")
        } else if error.is_timeout() {
            return Fault::timeout(self.control_timeout());
        } else if error.is_io_error() {
            (Cause::Connection, "the connection failed")
        } else {
            (Cause::Other, "Redis refused")
        };
        Fault::new(cause, format!("{meaning} ({})", one_line(said.trim())))
    }
}

fn password_of(login: &Login) -> Result<Option<String>, Fault> {
    let Some(path) = &login.password_file else { return Ok(login.password.clone()) };
    let fault = |why: &dyn Display| {
        Fault::new(Cause::Login, format!("can't read the password in {}: {why}", path.display()))
    };
    match decode(&files::read(path, 1).map_err(|why| fault(&why))?).trim() {
        "" => Err(fault(&"the file is empty")),
        password => Ok(Some(password.into())),
    }
}

/// Redis cuts a long argument short.
fn is_quoted_in(password: &str, message: &str) -> bool {
    let start: String = password.chars().take(32).collect();
    message.contains(&format!("'{start}"))
}
