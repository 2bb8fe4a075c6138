//! The ledger in a file.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::types::{self, ValueRef};
use rusqlite::{Connection, OpenFlags, params_from_iter};
use weirlock_table::system::{is_at, try_lock_range};

use super::session::{Driver, Session, Value};

const TIME_FOR_A_LOCK: Duration = Duration::from_secs(10);
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(2);
/// The bytes of all of SQLite's locks.
const LOCKS: Range<i32> = 0x4000_0000..0x4000_0200;

struct Sqlite {
    connection: Connection,
    /// It is dropped after the connection.
    _lock: Option<File>,
}

/// `waiting` holds the file from one try that has timed out to the next.
pub(super) fn open(path: &Path, waiting: &mut Option<File>) -> Result<Session, String> {
    let lock = lock(path, waiting)?;
    let connection = match lock {
        Some(_) => Connection::open_with_flags_and_vfs(path, OpenFlags::default(), c"unix-none"),
        None => Connection::open(path),
    };
    let connection = connection.map_err(|error| error.to_string())?;
    connection.busy_timeout(TIME_FOR_A_LOCK).map_err(|error| error.to_string())?;
    Ok(Session(Box::new(Sqlite { connection, _lock: lock })))
}

/// Takes SQLite's locks in its place. `None` means that SQLite must take them itself.
///
/// SQLite's own belong to the process. So a second copy of SQLite in the app, such as Python's
/// `sqlite3`, wouldn't see them, and would roll back a transaction that is under way.
fn lock(path: &Path, waiting: &mut Option<File>) -> Result<Option<File>, String> {
    let earlier = waiting.take().filter(|file| is_at(file, path));
    // SQLite reports whatever keeps the file from being used.
    let Some(file) = earlier.or_else(|| open_privately(path).ok()) else { return Ok(None) };
    if is_in_wal_mode(&file) {
        return Ok(None);
    }
    let deadline = Instant::now() + TIME_FOR_A_LOCK;
    while Instant::now() < deadline {
        match try_lock_range(&file, LOCKS) {
            Ok(true) => return Ok(Some(file)),
            Ok(false) => std::thread::sleep(PAUSE_BETWEEN_TRIES),
            Err(_) => return Ok(None),
        }
    }
    // Closing the file would release the other copy's locks.
    *waiting = Some(file);
    Err("database is locked".into())
}

fn open_privately(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).open(path)
}

/// A backup tool may have switched the file to that mode, which has other locks.
fn is_in_wal_mode(mut file: &File) -> bool {
    const WRITE_VERSION: usize = 18;
    let mut header = [0; WRITE_VERSION + 1];
    file.rewind().and_then(|()| file.read_exact(&mut header)).is_ok() && header[WRITE_VERSION] == 2
}

impl Driver for Sqlite {
    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Vec<Value>>, String> {
        let run = || {
            let mut statement = self.connection.prepare(statement)?;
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
        self.connection.execute_batch(statement).map_err(|error| error.to_string())
    }

    fn create(&mut self, schema: &str) -> Result<(), String> {
        let statements = format!("BEGIN IMMEDIATE; {schema} COMMIT");
        self.connection.execute_batch(&statements).map_err(|error| error.to_string())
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
