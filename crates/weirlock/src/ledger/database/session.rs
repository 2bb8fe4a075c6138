//! A connection to either database, and the two kinds of value that the ledger has.

/// Both databases take over 30,000 values in a statement.
const ROWS_AT_ONCE: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::ledger) enum Value {
    Number(i64),
    Text(String),
}

/// A slice of [`Value`]s.
macro_rules! values {
    ($($value:expr),* $(,)?) => {
        &[$($crate::ledger::database::Value::from($value)),*]
    };
}
pub(in crate::ledger) use values;

/// What differs between the databases.
pub(super) trait Driver: Send {
    /// Runs one statement, with a `?` for each of the `values`.
    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Vec<Value>>, String>;

    /// Begins a transaction that writes, or one that sees a single moment.
    fn begin(&mut self, writes: bool) -> Result<(), String>;

    /// Runs the `schema`, which other processes may be running too.
    fn create(&mut self, schema: &str) -> Result<(), String>;
}

/// Dropping it ends any transaction without a trace.
pub(in crate::ledger) struct Session(pub(super) Box<dyn Driver>);

/// One row of a result, to be read from left to right.
pub(in crate::ledger) struct Fields(std::vec::IntoIter<Value>);

impl Session {
    pub(in crate::ledger) fn query(
        &mut self,
        statement: &str,
        values: &[Value],
    ) -> Result<impl Iterator<Item = Fields> + use<>, String> {
        Ok(self.0.query(statement, values)?.into_iter().map(|row| Fields(row.into_iter())))
    }

    pub(in crate::ledger) fn execute(
        &mut self,
        statement: &str,
        values: &[Value],
    ) -> Result<(), String> {
        self.0.query(statement, values).map(drop)
    }

    /// The first field of the first row.
    pub(in crate::ledger) fn number(
        &mut self,
        statement: &str,
        values: &[Value],
    ) -> Result<u64, String> {
        let mut first = self.query(statement, values)?.next().ok_or("a table has lost its row")?;
        Ok(first.number())
    }

    /// Inserts whole `rows` into `table`, with this `ending` for the statement. Returns what that returns.
    pub(in crate::ledger) fn insert<const N: usize>(
        &mut self,
        table: &str,
        rows: impl IntoIterator<Item = [Value; N]>,
        ending: &str,
    ) -> Result<Vec<Fields>, String> {
        let mut returned = Vec::new();
        for rows in Vec::from_iter(rows).chunks(ROWS_AT_ONCE) {
            let tuples = vec![format!("({})", marks(N)); rows.len()].join(",");
            let statement = format!("INSERT INTO {table} AS known VALUES {tuples} {ending}");
            returned.extend(self.query(&statement, rows.as_flattened())?);
        }
        Ok(returned)
    }

    /// Runs a `statement` whose last `?` is in `IN (?)`, and stands for the whole `list`.
    pub(in crate::ledger) fn query_each<T: Into<Value>>(
        &mut self,
        statement: &str,
        values: &[Value],
        list: impl IntoIterator<Item = T>,
    ) -> Result<Vec<Fields>, String> {
        let mut found = Vec::new();
        for list in Vec::from_iter(list.into_iter().map(Into::into)).chunks(ROWS_AT_ONCE) {
            let statement = statement.replace("IN (?)", &format!("IN ({})", marks(list.len())));
            found.extend(self.query(&statement, &[values, list].concat())?);
        }
        Ok(found)
    }

    pub(super) fn begin(&mut self) -> Result<(), String> {
        self.0.begin(true)
    }

    /// Begins a transaction that only reads. Returns the revision that it sees.
    pub(in crate::ledger) fn begin_snapshot(&mut self) -> Result<u64, String> {
        self.0.begin(false)?;
        self.number("SELECT revision FROM weirlock_ledger", &[])
    }

    pub(in crate::ledger) fn commit(&mut self) -> Result<(), String> {
        self.execute("COMMIT", &[])
    }

    pub(super) fn create(&mut self, schema: &str) -> Result<(), String> {
        self.0.create(schema)
    }
}

fn marks(count: usize) -> String {
    vec!["?"; count].join(",")
}

impl Fields {
    pub(in crate::ledger) fn number(&mut self) -> u64 {
        match self.0.next() {
            Some(Value::Number(number)) => number.max(0) as u64,
            _ => 0,
        }
    }

    pub(in crate::ledger) fn text(&mut self) -> String {
        match self.0.next() {
            Some(Value::Text(text)) => text,
            Some(Value::Number(number)) => number.to_string(),
            None => String::new(),
        }
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}
