//! Verifies crawlers by forward-confirmed reverse DNS, on a thread. No request waits for it.

#[cfg(feature = "dns")]
mod dns;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};

use weirlock_core::Planner;
use weirlock_core::abuse::bots::{Crawler, Site};
use weirlock_core::time::{DAY, MINUTE};

use crate::host::Host;
use crate::runtime::per_process::PerProcess;
use crate::runtime::supervisor::{self, Task};
use crate::telemetry::events::{EventKind, Events};

/// Anyone can claim to be a crawler, so further claims wait for their next request.
const MAX_WAITING: usize = 256;

#[cfg_attr(not(feature = "dns"), allow(dead_code, reason = "nothing is looked up"))]
struct Claim {
    crawler: Crawler,
    address: IpAddr,
    resolver: Option<SocketAddr>,
}

pub(crate) struct CrawlerChecks {
    site: Arc<Site>,
    /// For a replay, whose addresses may have changed hands.
    pub(crate) is_off: bool,
    /// The number of the day on which the site's verdicts were made.
    day: AtomicU64,
    thread: PerProcess<Task<SyncSender<Claim>>>,
}

impl CrawlerChecks {
    pub(crate) fn new(site: &Arc<Site>) -> Self {
        Self { site: Arc::clone(site), is_off: false, day: 0.into(), thread: PerProcess::new() }
    }

    /// Has the request's claim to be a crawler looked up, if it needs that.
    #[inline]
    pub(crate) fn check(&self, planner: &Planner, host: &Host) {
        if let Some((crawler, address)) = planner.unverified_crawler()
            && !self.is_off
        {
            let resolver = planner.policy().bots.as_ref().and_then(|bots| bots.resolver);
            self.send(Claim { crawler: crawler.clone(), address, resolver }, host);
        }
    }

    fn send(&self, claim: Claim, host: &Host) {
        let now = host.clock.now();
        if self.day.swap(now / DAY, Relaxed) != now / DAY {
            self.site.forget_crawlers();
        }
        if host.events.recent.is_due(claim.crawler.claim_of(claim.address), now, MINUTE) {
            let start = || start(&self.site, &host.events);
            self.thread.with(start, |thread| thread.with(|claims| drop(claims.try_send(claim))));
        }
    }
}

fn start(site: &Arc<Site>, events: &Arc<Events>) -> Task<SyncSender<Claim>> {
    let site = Arc::clone(site);
    let events = Arc::clone(events);
    supervisor::start("dns", move || {
        let (sender, claims) = mpsc::sync_channel::<Claim>(MAX_WAITING);
        let site = Arc::clone(&site);
        let events = Arc::clone(&events);
        let work = move || {
            for claim in claims {
                match claim.look_up() {
                    Ok(is_genuine) => {
                        site.learn_crawler(claim.crawler.claim_of(claim.address), is_genuine);
                    }
                    Err(why) => events.once(
                        EventKind::Warning,
                        format!("a crawler can't be verified by DNS, so it is scored: {why}"),
                    ),
                }
            }
            Ok(())
        };
        (sender, work)
    })
}

impl Claim {
    #[cfg(feature = "dns")]
    fn look_up(&self) -> Result<bool, String> {
        dns::confirms(&self.crawler, self.address, self.resolver)
    }

    #[cfg(not(feature = "dns"))]
    fn look_up(&self) -> Result<bool, String> {
        Err(r#"this build lacks the Cargo feature "dns""#.into())
    }
}
