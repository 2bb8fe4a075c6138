//! Blocking calls to Redis, for everything but decisions. They have connections of their own, so
//! they never delay a decision, and they work on a server that is too full to take one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Cmd, ErrorKind, FromRedisValue, ServerErrorKind, Value, cmd};
use weirlock_core::abuse::ban::{Ban, Record};
use weirlock_core::abuse::entry::{Entry, Key};
use weirlock_core::plan::packed::decode_record;
use weirlock_core::policy::store_url::{Endpoint, Topology};
use weirlock_core::time::{DAY, Millis, SECOND};
use weirlock_core::{Balance, Outcome, Plan, Policy, Subject};

use super::connector::Connector;
use super::discovery::{Discovery, Primaries, no_primary};
use super::keys::{Part, Tag};
use super::reply::ScriptReply;
use super::script::{Action, Batch};
use super::transport::Connection;
use crate::control::change::{Change, Update};
use crate::control::{BalanceKey, Control, Finding};
use crate::fault::{Cause, Fault};
use crate::host::outbox::SharedText;
use crate::random::random;
use crate::runtime::clock::Clock;

// Sorted sets of lines, each scored by when it expires.
pub(super) const CATALOG: &str = "rules";
pub(super) const FORMER_CATALOG: &str = "catalog";
pub(super) const APPS: &str = "apps";

const AGREED_LIFETIME: Millis = 30 * DAY;
/// It outlasts the settings that name the lists.
const LISTS_LIFETIME: Millis = 2 * DAY;
pub(super) const PAGE: usize = 1000;
const MAX_CATALOG_LINES: isize = 20_000;

pub(crate) struct RedisControl {
    pub(super) connector: Arc<Connector>,
    clock: Clock,
    discovery: Discovery,
    primaries: Option<Primaries>,
    connections: HashMap<Endpoint, Connection>,
    /// The connector's `generation` when `connections` were opened.
    generation: u64,
}

impl RedisControl {
    pub(crate) fn new(connector: &Arc<Connector>, clock: Clock) -> Self {
        Self {
            connector: Arc::clone(connector),
            clock,
            discovery: Discovery::new(Arc::clone(connector)),
            primaries: None,
            connections: HashMap::new(),
            generation: 0,
        }
    }

    /// Runs `command` on the primary for `tag`.
    pub(super) fn query<T: FromRedisValue>(&mut self, tag: Tag, command: &Cmd) -> Result<T, Fault> {
        // After a failover behind one name, an old connection would go on reading stale data.
        let generation = self.connector.generation.load(Relaxed);
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.connections.clear();
        }
        self.try_query(tag, command).or_else(|(fault, may_repeat)| match may_repeat {
            true => self.try_query(tag, command).map_err(|(fault, _)| fault),
            false => Err(fault),
        })
    }

    /// A fault comes with whether a second try may go better: the server has closed an idle
    /// connection, has become a replica, or has named another node.
    fn try_query<T: FromRedisValue>(
        &mut self,
        tag: Tag,
        command: &Cmd,
    ) -> Result<T, (Fault, bool)> {
        let endpoint = self.primaries().map_err(|fault| (fault, false))?[tag.index()].clone();
        // Whatever goes wrong, the next call starts by finding the primaries anew.
        let primaries = self.primaries.take();
        let connector = &self.connector;
        let endpoint = endpoint.ok_or((no_primary(), false))?;
        let was_open = self.connections.contains_key(&endpoint);
        let open = self.connections.remove(&endpoint);
        let mut connection = open
            .map_or_else(|| connector.connect_blocking(&endpoint), Ok)
            .map_err(|fault| (fault.at(&endpoint), false))?;
        let reply = connection.query(command).map_err(|error| {
            let is_stale = error.is_io_error() && !error.is_timeout()
                || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly);
            (
                connector.fault(&error).at(&endpoint),
                was_open && is_stale || connector.learn_from(&error),
            )
        });
        if reply.as_ref().err().is_none_or(|(fault, _)| fault.cause == Cause::Permission) {
            self.connections.insert(endpoint, connection);
            self.primaries = primaries;
        }
        reply
    }

    /// Each primary, with one of its tags.
    pub(super) fn servers(&mut self) -> Result<Vec<(Endpoint, Tag)>, Fault> {
        if self.connector.url.topology == Topology::Single && !self.connector.is_cluster() {
            // Test for a cluster behind a plain URL: a cluster node would redirect one of these
            // keys.
            let mut spread = Tag::all().step_by(85);
            let _ = spread.try_for_each(|tag| {
                self.query::<()>(tag, cmd("GET").arg(self.connector.keys.under(tag, "stamp")))
            });
        }
        let mut servers: Vec<(Endpoint, Tag)> = Vec::new();
        for (primary, tag) in self.primaries()?.iter().zip(Tag::all()) {
            let primary = primary.as_ref().ok_or_else(no_primary)?;
            if servers.iter().all(|(known, _)| known != primary) {
                servers.push((primary.clone(), tag));
            }
        }
        Ok(servers)
    }

    /// The value that all share under this `name`, which is `proposal` if there is none yet.
    pub(super) fn agree_on(&mut self, name: &str, proposal: &str) -> Result<String, Fault> {
        let mut agree = cmd("EVAL");
        agree.arg(include_str!("lua/agree.lua")).arg(1).arg(self.connector.keys.home(name));
        self.query(Tag::HOME, agree.arg(proposal).arg(AGREED_LIFETIME))
    }

    /// Stores the policy's lists of addresses, unless Redis has them.
    pub(super) fn keep_lists(&mut self, policy: &Policy) -> Result<(), Fault> {
        let id = policy.lists_id();
        let key = self.lists_key(id);
        if id == 0 || self.query(Tag::HOME, cmd("PEXPIRE").arg(&key).arg(LISTS_LIFETIME))? {
            return Ok(());
        }
        let mut set = cmd("SET");
        self.query(Tag::HOME, set.arg(key).arg(policy.encode_lists()).arg("PX").arg(LISTS_LIFETIME))
    }

    fn lists_key(&self, id: u64) -> Vec<u8> {
        self.connector.keys.home(&format!("lists:{id:x}"))
    }

    fn run(&mut self, plan: &mut Plan, action: Action) -> Result<Outcome, Fault> {
        let mut batch = Batch::default();
        batch.add(plan, action);
        let command = batch.command(&self.connector.keys, self.clock.supplied(), true);
        let tag = plan.subjects().next().map_or(Tag::HOME, Tag::of);
        let value: Value = self.query(tag, &command)?;
        ScriptReply::new(&value)?.outcome(plan, false)
    }

    pub(super) fn lines(&mut self, set: &str) -> Result<Vec<(String, Millis)>, Fault> {
        let key = self.connector.keys.home(set);
        let lines: Vec<(String, f64)> =
            self.query(Tag::HOME, cmd("ZRANGE").arg(key).arg(0).arg(-1).arg("WITHSCORES"))?;
        Ok(lines.into_iter().map(|(line, expires)| (line, expires as Millis)).collect())
    }

    pub(super) fn publish(
        &mut self,
        set: &str,
        lines: &HashMap<String, Millis>,
    ) -> Result<(), Fault> {
        let key = self.connector.keys.home(set);
        let scored: Vec<_> = lines.iter().map(|(line, expires)| (expires, line)).collect();
        scored.chunks(PAGE).try_for_each(|scored| {
            // One script, so that the key is never without its TTL.
            let mut publish = cmd("EVAL");
            publish.arg(include_str!("lua/catalog.lua")).arg(1).arg(&key);
            self.query(Tag::HOME, publish.arg(self.clock.now()).arg(MAX_CATALOG_LINES).arg(scored))
        })
    }

    pub(super) fn set_text(&mut self, note: &SharedText) -> Result<(), Fault> {
        let key = self.connector.keys.of(&note.subject, Part::Counter(note.id));
        self.query(
            Tag::of(&note.subject),
            cmd("SET").arg(key).arg(&note.text).arg("PX").arg(note.lasts),
        )
    }

    fn primaries(&mut self) -> Result<&Primaries, Fault> {
        match &mut self.primaries {
            Some(primaries) => Ok(primaries),
            none => Ok(none.insert(self.discovery.primaries()?)),
        }
    }

    /// The keys with this `ending`, each with a tag that leads to its server.
    fn scan(&mut self, ending: &str) -> Result<Vec<(Tag, Vec<u8>)>, Fault> {
        let pattern = self.connector.keys.pattern(ending);
        let mut found = Vec::new();
        for (_, tag) in self.servers()? {
            let page = |cursor| cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).take();
            found.extend(self.pages::<Vec<u8>>(tag, page)?.into_iter().map(|key| (tag, key)));
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    pub(super) fn pages<T: FromRedisValue>(
        &mut self,
        tag: Tag,
        page: impl Fn(u64) -> Cmd,
    ) -> Result<Vec<T>, Fault> {
        let mut cursor = 0;
        let mut all = Vec::new();
        loop {
            let (next, items): (u64, Vec<T>) =
                self.query(tag, page(cursor).arg("COUNT").arg(PAGE))?;
            all.extend(items);
            if next == 0 {
                return Ok(all);
            }
            cursor = next;
        }
    }

    fn values<T: FromRedisValue>(
        &mut self,
        subject: Subject,
        ids: &[u64],
    ) -> Result<Vec<T>, Fault> {
        let mut values = Vec::new();
        for ids in ids.chunks(PAGE) {
            let keys: Vec<_> =
                ids.iter().map(|&id| self.connector.keys.of(&subject, Part::Counter(id))).collect();
            values.extend(self.query::<Vec<T>>(Tag::of(&subject), cmd("MGET").arg(keys))?);
        }
        Ok(values)
    }

    fn delete(&mut self, subject: Subject, parts: impl Iterator<Item = Part>) -> Result<(), Fault> {
        let keys: Vec<_> = parts.map(|part| self.connector.keys.of(&subject, part)).collect();
        keys.chunks(PAGE).try_for_each(|keys| self.query(Tag::of(&subject), cmd("DEL").arg(keys)))
    }
}

impl Control for RedisControl {
    fn now(&mut self) -> Result<Millis, Fault> {
        if let Some(now) = self.clock.supplied() {
            return Ok(now);
        }
        let (seconds, micros): (u64, u64) = self.query(Tag::HOME, &cmd("TIME"))?;
        Ok(seconds * SECOND + micros / 1000)
    }

    fn entries(&mut self, keys: &[Key]) -> Result<Vec<Entry>, Fault> {
        self.find_entries(keys)
    }

    fn all_entries(&mut self) -> Result<Vec<Entry>, Fault> {
        // A scan may give a field twice.
        let fields = HashMap::<_, _>::from_iter(self.all_fields()?);
        Ok(fields.iter().filter_map(|(key, value)| Entry::decode(key, value)).collect())
    }

    fn max_entry_count(&mut self) -> Result<usize, Fault> {
        self.count_fields()
    }

    fn apply(&mut self, change: &Change, now: Millis) -> Result<(), Fault> {
        self.change_entries(change, now)
    }

    fn update_since(&mut self, stamp: &str) -> Result<Option<Update>, Fault> {
        self.changes_since(stamp)
    }

    fn catalog(&mut self) -> Result<Vec<(String, Millis)>, Fault> {
        Ok([self.lines(FORMER_CATALOG)?, self.lines(CATALOG)?].concat())
    }

    fn look(&mut self, plan: &mut Plan) -> Result<Outcome, Fault> {
        self.run(plan, Action::Look)
    }

    fn charge(&mut self, plan: &mut Plan) -> Result<(), Fault> {
        self.run(plan, Action::Decide).map(drop)
    }

    fn audit(&mut self, count: usize) -> Result<Vec<String>, Fault> {
        self.audit_lines(count)
    }

    fn identity(&mut self) -> Result<String, Fault> {
        self.agree_on("identity", &format!("{:x}", random()))
    }

    fn lists(&mut self, id: u64) -> Result<Option<String>, Fault> {
        self.query(Tag::HOME, cmd("GET").arg(self.lists_key(id)))
    }

    fn restore(&mut self, balances: &[(BalanceKey, Balance)]) -> Result<Vec<Balance>, Fault> {
        self.restore_balances(balances, self.clock.now())
    }

    fn strikes(&mut self, subject: Subject) -> Result<Record, Fault> {
        let get = cmd("GET").arg(self.connector.keys.of(&subject, Part::Record)).take();
        let value: Option<Vec<u8>> = self.query(Tag::of(&subject), &get)?;
        Ok(value.as_deref().and_then(decode_record).unwrap_or_default())
    }

    fn notes(&mut self, subject: Subject, ids: &[u64]) -> Result<Vec<Option<u64>>, Fault> {
        self.values(subject, ids)
    }

    fn texts(&mut self, subject: Subject, ids: &[u64]) -> Result<Vec<Option<String>>, Fault> {
        self.values(subject, ids)
    }

    fn forgive(&mut self, subject: Subject) -> Result<(), Fault> {
        self.delete(subject, [Part::Record, Part::Profile].into_iter())
    }

    fn forget(&mut self, subject: Subject, counters: &[u64]) -> Result<(), Fault> {
        self.delete(subject, counters.iter().map(|&id| Part::Counter(id)))
    }

    fn clear(&mut self) -> Result<(), Fault> {
        let keys = match self.scan("") {
            // Then the counts in force are the fallback's.
            Err(fault) if fault.cause == Cause::Connection => Vec::new(),
            keys => keys?,
        };
        keys.into_iter().try_for_each(|(tag, key)| self.query(tag, cmd("DEL").arg(key)))
    }

    fn examine(&mut self) -> Vec<Finding> {
        self.examine_servers()
    }

    fn seems_unused(&mut self) -> Result<bool, Fault> {
        Ok(self.catalog()?.is_empty())
    }

    /// Scans the keys. An index would speed up this rare command, but slow down every decision.
    fn automatic_bans(&mut self, now: Millis) -> Result<Vec<(Subject, Ban)>, Fault> {
        let keys = self.scan(":record")?;
        let subjects =
            keys.iter().filter_map(|(_, key)| self.connector.keys.subject_of_record(key));
        let mut subjects: Vec<_> = subjects.map(|subject| (Tag::of(&subject), subject)).collect();
        subjects.sort_unstable();
        let mut bans = Vec::new();
        for page in subjects.chunk_by(|a, b| a.0 == b.0).flat_map(|same_tag| same_tag.chunks(PAGE))
        {
            let keys: Vec<_> =
                page.iter().map(|(_, s)| self.connector.keys.of(s, Part::Record)).collect();
            let values: Vec<Option<Vec<u8>>> = self.query(page[0].0, cmd("MGET").arg(keys))?;
            let records = values.iter().map(|value| value.as_deref().and_then(decode_record));
            bans.extend(
                page.iter().zip(records).filter_map(|(&(_, s), record)| Some((s, record?.ban))),
            );
        }
        bans.retain(|(_, ban)| now < ban.until);
        Ok(bans)
    }
}
