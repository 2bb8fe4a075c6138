//! The ledger on a server. Nothing outlasts a transaction, so a pooler such as PgBouncer may stand
//! between.

use std::error::Error;
use std::time::Duration;

use rustls::ClientConfig;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use weirlock_core::policy::ledger_url::PostgresUrl;

use super::session::{Driver, Session, Value};
use crate::tls;

const DEADLINE: Duration = Duration::from_secs(10);
/// A writer that is frozen must not keep the others from their turns.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
                     SET LOCAL idle_in_transaction_session_timeout = '5s'";
/// The key spells `weirlock`.
const LOCK_FOR_THE_SCHEMA: &str = "SELECT pg_advisory_xact_lock(8603398573548577643)";

struct Postgres {
    client: Client,
    runtime: OwnRuntime,
}

/// A runtime that may be used, and dropped, inside the app's own.
struct OwnRuntime(Option<Runtime>);

pub(super) fn settings(url: &PostgresUrl) -> Result<(Config, ClientConfig), String> {
    let mut config: Config = url.for_client.parse().map_err(in_words)?;
    if config.get_application_name().is_none() {
        config.application_name("weirlock");
    }
    let tls = tls::config(&url.tls, &[]).map_err(|fault| fault.to_string())?;
    Ok((config, ClientConfig::clone(&tls)))
}

pub(super) fn connect(url: &PostgresUrl) -> Result<Session, String> {
    let (config, tls) = settings(url)?;
    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = OwnRuntime(Some(runtime.map_err(|error| error.to_string())?));
    let client = runtime.run(async {
        let (client, connection) = config.connect(MakeRustlsConnect::new(tls)).await?;
        tokio::spawn(connection);
        Ok(client)
    })?;
    Ok(Session(Box::new(Postgres { client, runtime })))
}

impl Driver for Postgres {
    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Vec<Value>>, String> {
        let mut parts = statement.split('?');
        let mut numbered = parts.next().unwrap_or_default().to_owned();
        numbered.extend((1..).zip(parts).map(|(number, part)| format!("${number}{part}")));
        let values: Vec<_> = values.iter().map(typed).collect();
        let rows = self.runtime.run(self.client.query_typed(&numbered, &values))?;
        rows.iter().map(values_of).collect::<Result<_, _>>().map_err(in_words)
    }

    fn begin(&mut self, writes: bool) -> Result<(), String> {
        let statement =
            if writes { BEGIN } else { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" };
        self.runtime.run(self.client.batch_execute(statement))
    }

    fn create(&mut self, schema: &str) -> Result<(), String> {
        // Texts are ordered by their bytes, as in SQLite.
        let schema =
            schema.replace(" WITHOUT ROWID", "").replace(" TEXT ", r#" TEXT COLLATE "C" "#);
        let statements = format!("{BEGIN}; {LOCK_FOR_THE_SCHEMA}; {schema} COMMIT");
        self.runtime.run(self.client.batch_execute(&statements))
    }
}

fn typed(value: &Value) -> (&(dyn ToSql + Sync), Type) {
    match value {
        Value::Number(number) => (number, Type::INT8),
        Value::Text(text) => (text, Type::TEXT),
    }
}

fn values_of(row: &Row) -> Result<Vec<Value>, tokio_postgres::Error> {
    let value = |index: usize| match *row.columns()[index].type_() {
        Type::TEXT => row.try_get(index).map(Value::Text),
        _ => row.try_get(index).map(Value::Number),
    };
    (0..row.len()).map(value).collect()
}

impl OwnRuntime {
    fn run<T: Send>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send,
    ) -> Result<T, String> {
        let runtime = self.0.as_ref().expect("it is there until it is dropped");
        let wait = || runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await });
        let result = match Handle::try_current() {
            Ok(_) => {
                std::thread::scope(|scope| scope.spawn(wait).join().expect("it doesn't panic"))
            }
            Err(_) => wait(),
        };
        result.map_err(|_| format!("timed out after {DEADLINE:?}"))?.map_err(in_words)
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

fn in_words(error: tokio_postgres::Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}
