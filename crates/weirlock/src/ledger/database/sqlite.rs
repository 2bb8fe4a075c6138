//! The ledger in a file.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::{self, ValueRef};
use rusqlite::{Connection, params_from_iter};

use super::session::{Driver, Session, Value};

const TIME_FOR_A_LOCK: Duration = Duration::from_secs(10);

pub(super) fn open(path: &Path) -> Result<Session, String> {
    let mut private = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut private, 0o600);
    // SQLite reports whatever keeps the file from being made.
    let _ = private.write(true).create_new(true).open(path);
    let connection = Connection::open(path).map_err(|error| error.to_string())?;
    connection.busy_timeout(TIME_FOR_A_LOCK).map_err(|error| error.to_string())?;
    Ok(Session(Box::new(connection)))
}

impl Driver for Connection {
    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Vec<Value>>, String> {
        let run = || {
            let mut statement = self.prepare(statement)?;
            let columns = statement.column_count();
            let rows = statement
                .query_map(params_from_iter(values.iter().map(for_sqlite)), |row| {
                    (0..columns).map(|index| row.get_ref(index).map(value_of)).collect()
                })?;
            rows.collect::<rusqlite::Result<_>>()
        };
        run().map_err(|error| error.to_string())
    }

    fn begin(&mut self, writes: bool) -> Result<(), String> {
        let statement = if writes { "BEGIN IMMEDIATE" } else { "BEGIN" };
        self.execute_batch(statement).map_err(|error| error.to_string())
    }

    fn create(&mut self, schema: &str) -> Result<(), String> {
        let statements = format!("BEGIN IMMEDIATE; {schema} COMMIT");
        self.execute_batch(&statements).map_err(|error| error.to_string())
    }
}

fn value_of(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        other => Value::Number(other.as_i64().unwrap_or(0)),
    }
}

fn for_sqlite(value: &Value) -> types::Value {
    match value {
        Value::Number(number) => types::Value::Integer(*number),
        Value::Text(text) => types::Value::Text(text.clone()),
    }
}
