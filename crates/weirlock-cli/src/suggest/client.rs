//! What a survey remembers of one client, and what kind of client that makes it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use weirlock_core::abuse::bots::PathKind;
use weirlock_core::time::{MINUTE, Millis};
use weirlock_core::{Request, is_prefix};

use crate::log::Entry;

const MAX_ROUTES: usize = 16;

/// Counts requests in each clock minute, such as 13:55:00 to 13:55:59, and keeps the highest count.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rate {
    minute: u32,
    count: u32,
    pub(super) peak: u32,
}

impl Rate {
    pub(super) fn add(&mut self, now: Millis) {
        let minute = (now / MINUTE) as u32;
        self.count =
            if std::mem::replace(&mut self.minute, minute) == minute { self.count + 1 } else { 1 };
        self.peak = self.peak.max(self.count);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A client with a browser's `User-Agent` that also loads what pages link to, such as images.
    Person,
    /// Any other client whose requests mostly succeed.
    Program,
    Suspect,
}

/// A client's posts to one login route that were answered with one status.
pub(super) struct Posts {
    pub(super) route: usize,
    pub(super) status: u16,
    pub(super) count: u64,
}

#[derive(Default)]
pub(super) struct Client {
    pub(super) seen_at: Millis,
    pub(super) requests: u64,
    pub(super) rate: Rate,
    /// The routes that this client has been busiest on, by route number.
    pub(super) routes: Vec<(usize, Rate)>,
    pub(super) logins: Vec<Posts>,
    as_a_browser: u64,
    errors: u64,
    has_probed: bool,
    /// A hash of the first path that a page made this client load. `has_loaded_more` says whether
    /// there was a second one.
    loaded: Option<u64>,
    has_loaded_more: bool,
}

impl Client {
    pub(super) fn add(
        &mut self,
        entry: &Entry,
        kind: PathKind,
        agent: &str,
        is_routed: bool,
        now: Millis,
    ) {
        (self.seen_at, self.requests) = (now, self.requests + 1);
        self.rate.add(now);
        let is_error = (400..500).contains(&entry.status);
        // A 404 on a known route, such as `/items/7`, doesn't count as the client's error.
        self.errors += u64::from(is_error && !(is_routed && entry.status == 404));
        self.has_probed |= match kind {
            PathKind::Ordinary | PathKind::Asset => false,
            PathKind::Suspect => is_error || entry.method() == "POST",
            PathKind::Secret | PathKind::Traversal => true,
        };
        let is_declared =
            ["bot", "Bot", "spider", "crawl", "http"].iter().any(|word| agent.contains(word));
        self.as_a_browser += u64::from(agent.starts_with("Mozilla/") && !is_declared);
        let is_loaded =
            kind == PathKind::Asset || entry.path().split('/').nth(1).is_some_and(is_prefix);
        if is_loaded && entry.status < 400 && entry.header("referer").is_some() {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(entry.path());
            self.has_loaded_more |= *self.loaded.get_or_insert(hash) != hash;
        }
    }

    pub(super) fn add_to_route(&mut self, route: usize, now: Millis) {
        if self.routes.iter().all(|&(known, _)| known != route) {
            if self.routes.len() == MAX_ROUTES {
                self.routes.sort_by_key(|(_, rate)| std::cmp::Reverse(rate.peak));
                self.routes.pop();
            }
            self.routes.push((route, Rate::default()));
        }
        self.routes
            .iter_mut()
            .filter(|(known, _)| *known == route)
            .for_each(|(_, rate)| rate.add(now));
    }

    pub(super) fn add_login(&mut self, route: usize, status: u16) {
        match self.logins.iter().position(|posts| (posts.route, posts.status) == (route, status)) {
            Some(index) => self.logins[index].count += 1,
            None if self.logins.len() < MAX_ROUTES => {
                self.logins.push(Posts { route, status, count: 1 })
            }
            None => {}
        }
    }

    /// Whether the client pretends to be a browser: it has a browser's `User-Agent`, but loads at
    /// most one thing that pages link to, and at least a fifth of its requests are logins.
    pub(super) fn pretends(&self) -> bool {
        self.claims_a_browser() && !self.has_loaded_more && 5 * self.login_count() >= self.requests
    }

    fn login_count(&self) -> u64 {
        self.logins.iter().map(|posts| posts.count).sum()
    }

    fn claims_a_browser(&self) -> bool {
        2 * self.as_a_browser > self.requests
    }

    pub(super) fn kind(&self) -> Kind {
        let logins = self.login_count();
        let mostly_logs_in = logins >= 10 && 2 * logins > self.requests;
        // A scanner may load a page's images too.
        let scans = self.has_probed && self.errors >= 10 && 3 * self.errors > self.requests;
        match () {
            () if self.claims_a_browser() && self.has_loaded_more && !scans => Kind::Person,
            () if self.has_probed || mostly_logs_in || 2 * self.errors > self.requests => {
                Kind::Suspect
            }
            () => Kind::Program,
        }
    }
}
