//! The operator's calls on a table.

use std::sync::Arc;

use weirlock_core::abuse::ban::{Ban, Record};
use weirlock_core::abuse::entry::{Entry, Key};
use weirlock_core::time::Millis;
use weirlock_core::{Balance, Outcome, Plan, Subject};
use weirlock_table::LiveTable;

use crate::control::change::{Change, Update};
use crate::control::document::Document;
use crate::control::{BalanceKey, Control, Finding};
use crate::fault::Fault;
use crate::host::saved_copy::SavedCopy;
use crate::host::{Host, lists};
use crate::runtime::clock::Clock;

#[derive(Clone)]
pub(crate) struct TableControl {
    pub(super) table: Arc<LiveTable>,
    saved: Option<Arc<SavedCopy>>,
    clock: Clock,
    /// The document as it was last read, after its version.
    document: (u64, Document),
}

impl TableControl {
    pub(crate) fn new(table: Arc<LiveTable>, saved: Option<Arc<SavedCopy>>, clock: Clock) -> Self {
        Self { table, saved, clock, document: Default::default() }
    }

    pub(crate) fn of(host: &Host) -> Self {
        Self::new(host.table.clone(), host.saved.clone(), host.clock.clone())
    }

    fn document(&mut self) -> Result<&Document, Fault> {
        let version = self.table.document_version();
        if version != self.document.0 {
            self.document = (version, Document::read(&self.table.document()?));
        }
        Ok(&self.document.1)
    }
}

impl Control for TableControl {
    fn now(&mut self) -> Result<Millis, Fault> {
        Ok(self.clock.now())
    }

    fn entries(&mut self, keys: &[Key]) -> Result<Vec<Entry>, Fault> {
        Ok(self.document()?.find(keys))
    }

    fn all_entries(&mut self) -> Result<Vec<Entry>, Fault> {
        Ok(self.document()?.entries().collect())
    }

    fn max_entry_count(&mut self) -> Result<usize, Fault> {
        Ok(self.document()?.fields().count())
    }

    fn apply(&mut self, change: &Change, now: Millis) -> Result<(), Fault> {
        self.table.edit_document(|bytes| Some(Document::read(bytes).changed(change, now)))?;
        if let Some(copy) = &self.saved {
            // The change is in force either way, and the app warns if its copy can't be saved.
            let _ = copy.save();
        }
        Ok(())
    }

    fn audit(&mut self, count: usize) -> Result<Vec<String>, Fault> {
        let records = self.document()?.audit().into_iter().take(count);
        Ok(records.map(|(number, record)| format!("{number} {record}")).collect())
    }

    /// A table that loses its data is another file, which whoever has it open notices.
    fn identity(&mut self) -> Result<String, Fault> {
        Ok(String::new())
    }

    fn lists(&mut self, id: u64) -> Result<Option<String>, Fault> {
        Ok(self.table.path().and_then(|table| lists::read(table, id)))
    }

    fn charge(&mut self, plan: &mut Plan) -> Result<(), Fault> {
        self.look(plan).map(drop)
    }

    fn update_since(&mut self, _: &str) -> Result<Option<Update>, Fault> {
        Ok(None)
    }

    fn catalog(&mut self) -> Result<Vec<(String, Millis)>, Fault> {
        Ok(self.table.catalog(self.clock.now())?)
    }

    fn look(&mut self, plan: &mut Plan) -> Result<Outcome, Fault> {
        Ok(self.table.decide(plan, self.clock.now())?)
    }

    fn restore(&mut self, balances: &[(BalanceKey, Balance)]) -> Result<Vec<Balance>, Fault> {
        let restore =
            |(key, balance): &(_, _)| self.table.restore_balance(*key, balance, self.clock.now());
        Ok(balances.iter().map(restore).collect::<Result<_, _>>()?)
    }

    fn strikes(&mut self, subject: Subject) -> Result<Record, Fault> {
        Ok(self.table.record(subject)?)
    }

    fn notes(&mut self, subject: Subject, ids: &[u64]) -> Result<Vec<Option<u64>>, Fault> {
        let value =
            |&id| Ok(self.table.note(subject, id, self.clock.now())?.map(|note| note.value));
        ids.iter().map(value).collect()
    }

    fn texts(&mut self, subject: Subject, ids: &[u64]) -> Result<Vec<Option<String>>, Fault> {
        ids.iter().map(|&id| Ok(self.table.text(subject, id, self.clock.now())?)).collect()
    }

    fn forgive(&mut self, subject: Subject) -> Result<(), Fault> {
        self.table.forget_risk(subject)?;
        Ok(self.table.set_record(subject, Record::default(), self.clock.now()).map(drop)?)
    }

    fn forget(&mut self, subject: Subject, counters: &[u64]) -> Result<(), Fault> {
        Ok(self.table.forget(subject, counters)?)
    }

    fn automatic_bans(&mut self, now: Millis) -> Result<Vec<(Subject, Ban)>, Fault> {
        Ok(self.table.automatic_bans(now)?)
    }

    fn clear(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn seems_unused(&mut self) -> Result<bool, Fault> {
        Ok(false)
    }

    fn examine(&mut self) -> Vec<Finding> {
        let table = Arc::clone(&self.table);
        let place = table.path().map_or("in memory".into(), |path| path.display().to_string());
        let locks = match self.automatic_bans(0) {
            Ok(_) => Finding::fine("locks", "none is stuck"),
            Err(fault) => {
                Finding::failure("locks", fault.to_string(), "continue or kill the stopped worker")
            }
        };
        let manual = match self.document() {
            Ok(_) => Finding::fine("manual bans", "they can be read"),
            Err(fault) => Finding::failure(
                "manual bans",
                fault.to_string(),
                "stop the app and delete the table",
            ),
        };
        let room = match table.evictions() {
            0 => Finding::fine("eviction", "no live count has been dropped"),
            count => Finding::warning(
                "eviction",
                format!("{count} live counts or bans were dropped for room"),
                "raise table_size, and restart the app",
            ),
        };
        let size = table.size() >> 20;
        let saved = self.saved.as_ref().map(|copy| format!(", saved to {}", copy.path().display()));
        let saved = saved.unwrap_or_default();
        vec![
            Finding::fine("table", format!("{place}, {size} MB, for this host only{saved}")),
            locks,
            manual,
            room,
        ]
    }
}
