//! The policy's `[bots]`: which signals a request shows, and what they weigh.

mod agent;
mod browser;
mod category;
mod crawler;
mod hosts;
mod lists;
mod login;
mod probe;
mod signals;
mod signatures;
mod site;
mod target;

use std::net::SocketAddr;
use std::sync::Arc;

pub(crate) use self::agent::Agents;
pub(crate) use self::category::Category;
pub use self::crawler::Crawler;
pub(crate) use self::crawler::Proof;
pub(crate) use self::hosts::Hosts;
pub(crate) use self::lists::parse_agent_list;
pub(crate) use self::signals::Signals;
pub(crate) use self::signatures::{Signatures, Signer, parse_directory};
pub use self::site::Site;
pub use self::target::Kind as PathKind;
use super::risk::{HeaderSignal, POINT, Signal};
use crate::request::networks::Networks;
use crate::request::route::Routes;
use crate::{Counter, Limit, Mode, Rule, Statuses};

/// The policy's `[bots]`.
#[derive(Debug, Clone)]
pub struct Bots {
    /// From this score, limits shrink.
    pub tighten_at: u8,
    /// From this score, a client is challenged.
    pub challenge_at: u8,
    /// Whether the score has effects, or is only reported.
    pub mode: Mode,
    /// The limits on wrong credentials. An address that exceeds one is barred.
    pub bad_credentials: Vec<Arc<Counter>>,
    /// The surge counts for each login route. Empty without `login_surge`.
    pub surges: Vec<Surge>,
    /// The DNS server for crawlers with domains, if not the system's.
    pub resolver: Option<SocketAddr>,
    pub(crate) score_callers: bool,
    pub(crate) weights: Weights,
    /// The login routes. A match gives an index into `surges`.
    pub(crate) logins: Routes,
    pub(crate) login_failure: Statuses,
    pub(crate) traps: Routes,
    pub(crate) hosts: Hosts,
    /// Addresses, such as those of data centres, with the points that each list gives.
    pub(crate) lists: Vec<(Networks, u8)>,
    pub(crate) signatures: Signatures,
    pub(crate) agents: Arc<Agents>,
    pub(crate) treatments: [Treatment; Category::NAMES.len()],
}

/// Each signal's points, in the order of [`Signal::ALL`]. The last two have no weight.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Weights(pub(crate) [u8; Signal::ALL.len() - 2]);

impl Weights {
    fn mark(self, signal: Signal) -> HeaderSignal {
        HeaderSignal { signal: signal as u8, points: self.0[signal as usize - 1] }
    }

    fn units(self, signal: Signal) -> u16 {
        u16::from(self.mark(signal).points) * POINT as u16
    }
}

/// What happens to the bots of one category.
#[derive(Debug, Clone, Default)]
pub(crate) enum Treatment {
    #[default]
    Score,
    Allow,
    Challenge,
    Limit(Box<Rule>),
}

/// The counts that detect a surge: failed logins on one route from many addresses.
#[derive(Debug, Clone)]
pub struct Surge {
    /// The route, as the policy has it.
    pub route: String,
    /// More failures than this may be a surge. It is a sliding window.
    pub threshold: Limit,
    /// The route's failed logins, its successful logins, and the failures of all login routes
    /// together. The third catches an attack that spreads over several routes to stay below the
    /// threshold.
    pub counters: [Arc<Counter>; 3],
}
