//! The holds that this process keeps for other programs.
//!
//! A settlement may come after the lease has ended, after a restart, or to another host. So it needs
//! nothing from this process: a hold's id leads to its [`Order`], and the store counts each order's id
//! once. An id that we make is the order itself, encoded. A program's own id is looked up in the store.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::sync::mpsc;
use weirlock_core::text::quoted;
use weirlock_core::time::{DAY, MINUTE, Millis};
use weirlock_core::{Recall, Subject};

use super::held::Held;
use super::order::{Order, Receipt};
use crate::charging::Pending;
use crate::control::record::REMOTE_HOLD;
use crate::random::random;
use crate::runtime::locked;
use crate::{Error, Shield};

/// How long a hold lasts, unless its program asks for another time.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(20);
const MAX_LEASE: Duration = Duration::from_secs(3600);
const LOOK_EVERY: Duration = Duration::from_secs(3);
/// How long a program's own id can be looked up.
const KEPT_UNSETTLED: Millis = DAY;
const KEPT_SETTLED: Millis = 10 * MINUTE;
const MAX_OPEN: usize = 100_000;
/// It begins each id that we make, and has the format's version.
const PREFIX: &str = "hold1_";
/// Another host sends what it knows to the store within this time.
const TIME_TO_SHARE: Duration = Duration::from_millis(2500);

/// The open holds, by their ids.
pub struct RemoteHolds {
    shield: Shield,
    open: Mutex<HashMap<String, Lease>>,
}

struct Lease {
    order: Order,
    cost: u64,
    receipt: Receipt,
    held: Held,
    ends: Instant,
    /// When to look whether another process has settled it.
    look_at: Instant,
}

impl RemoteHolds {
    /// It has no holds yet.
    pub fn new(shield: &Shield) -> Self {
        Self { shield: shield.clone(), open: Mutex::default() }
    }

    /// Holds `cost` for the time of the `lease`. The same hold again only renews the lease.
    pub async fn hold(
        &self,
        mut order: Order,
        cost: u64,
        lease: Duration,
    ) -> Result<Receipt, Error> {
        if lease > MAX_LEASE {
            return Err(Error::Argument("a lease is an hour at most".into()));
        } else if locked(&self.open).len() >= MAX_OPEN {
            return Err(Error::Store(format!("{MAX_OPEN} holds are open, and no more can be")));
        }
        let own_id = order.id.clone();
        match &own_id {
            Some(id) => {
                self.check_own_id(id, &order).await?;
                if let Some(receipt) = self.renew_or_end(id, cost, lease).await {
                    return Ok(receipt);
                }
            }
            None => order.id = Some(format!("{:032x}", random())),
        }
        let (mut receipt, held) = order.hold(&self.shield, cost).await?;
        let Some(held) = held else { return Ok(receipt) };
        let id = match own_id {
            Some(id) => {
                self.share(place_of_order(&id), text_of(&order), KEPT_UNSETTLED);
                id
            }
            None => format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(text_of(&order))),
        };
        receipt.id = Some(id.clone());
        let now = Instant::now();
        let kept = Lease {
            order,
            cost,
            receipt: receipt.clone(),
            held,
            ends: now + lease,
            look_at: now + LOOK_EVERY,
        };
        // Any that this replaces is ended once the lock is free.
        let _replaced = locked(&self.open).insert(id, kept);
        Ok(receipt)
    }

    /// Ends the hold with this `id` at a true cost of `total`, once however often it is called.
    /// Returns whether there is such a hold.
    pub async fn settle(&self, id: &str, total: u64) -> Result<bool, Error> {
        let lease = locked(&self.open).remove(id);
        if let Some(Lease { order, held, .. }) = lease {
            held.spend(total);
            held.finish().await;
            if !id.starts_with(PREFIX) {
                self.share(place_of_order(id), text_of(&order), KEPT_SETTLED);
            }
            return Ok(true);
        }
        let mut order = self.order_of(id).await;
        if order.is_none() && self.shield.0.host.has_remote_store() {
            tokio::time::sleep(TIME_TO_SHARE).await;
            order = self.order_of(id).await;
        }
        match order {
            Some(order) => {
                order.charge(&self.shield, total, true).await?;
                self.share(place_of_mark(&order), "settled".into(), MINUTE);
                Ok(true)
            }
            None if self.shield.0.host.health.is_healthy() => Ok(false),
            None => Err(Error::Store("the hold can't be looked up while the store is down".into())),
        }
    }

    /// Ends, at no cost, the holds whose leases have run out or that another process has settled.
    pub async fn sweep(&self) {
        let now = Instant::now();
        let mut marks = Vec::new();
        for lease in locked(&self.open).values_mut().filter(|lease| lease.look_at <= now) {
            lease.look_at = now + LOOK_EVERY;
            marks.push(place_of_mark(&lease.order));
        }
        self.fetch(&marks).await;
        let settled: HashSet<_> =
            marks.into_iter().filter(|&mark| self.text(mark).is_some()).collect();
        let is_settled =
            |order: &Order| !settled.is_empty() && settled.contains(&place_of_mark(order));
        self.end(|lease| lease.ends <= now || is_settled(&lease.order)).await;
    }

    /// Ends all holds at no cost. Their programs can still settle them, with any other process.
    pub async fn end_all(&self) {
        self.end(|_| true).await;
    }

    async fn end(&self, is_over: impl Fn(&Lease) -> bool) {
        let mut ended: Vec<_> = locked(&self.open)
            .extract_if(|_, lease| is_over(lease))
            .map(|(_, lease)| lease.held)
            .collect();
        // All are sent before any answer is waited for.
        ended.iter_mut().for_each(|held| held.visit.close());
        for held in ended {
            held.finish().await;
        }
    }

    async fn check_own_id(&self, id: &str, order: &Order) -> Result<(), Error> {
        let is_other_work =
            |earlier: Order| earlier.meter != order.meter || earlier.subject != order.subject;
        let why = if id.starts_with(PREFIX) {
            "is of the form that Weirlock makes: give one of your own, or none"
        } else if self.order_of(id).await.is_some_and(is_other_work) {
            "belongs to a hold of another subject or meter: give each its own"
        } else {
            return Ok(());
        };
        Err(Error::Argument(format!("the id {} {why}", quoted(id))))
    }

    /// Renews the open hold with this `id`, if it has this `cost`. One with another cost is ended.
    async fn renew_or_end(&self, id: &str, cost: u64, lease: Duration) -> Option<Receipt> {
        let replaced = match locked(&self.open).entry(id.into()) {
            Entry::Occupied(mut open) if open.get().cost == cost => {
                open.get_mut().ends = Instant::now() + lease;
                return Some(open.get().receipt.clone());
            }
            Entry::Occupied(open) => open.remove(),
            Entry::Vacant(_) => return None,
        };
        replaced.held.finish().await;
        None
    }

    async fn order_of(&self, id: &str) -> Option<Order> {
        if let Some(encoded) = id.strip_prefix(PREFIX) {
            return serde_json::from_slice(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok();
        }
        let place = place_of_order(id);
        if self.text(place).is_none() {
            self.fetch(&[place]).await;
        }
        serde_json::from_str(&self.text(place)?).ok()
    }

    fn share(&self, place: Subject, text: String, lasts: Millis) {
        self.shield.0.host.share_text(place, REMOTE_HOLD, text, lasts);
    }

    fn text(&self, place: Subject) -> Option<String> {
        let host = &self.shield.0.host;
        host.record_part(place, REMOTE_HOLD, host.clock.now())
    }

    /// Copies to this host whatever other hosts have shared in these `places`.
    async fn fetch(&self, places: &[Subject]) {
        let engine = &self.shield.0;
        if places.is_empty() || !engine.host.has_remote_store() {
            return;
        }
        let (sender, mut answers) = mpsc::unbounded_channel::<()>();
        Pending::submit(places.iter().map(|&subject| {
            let recall = Recall { subject, id: REMOTE_HOLD, text: None };
            let sender = sender.clone();
            (Pending::for_text(&engine.decider, recall), move |_| drop(sender))
        }));
        drop(sender);
        // The channel closes with the last answer.
        answers.recv().await;
    }
}

fn text_of(order: &Order) -> String {
    serde_json::to_string(order).expect("texts can be serialised")
}

/// Where the store keeps the order that has a program's own `id`.
fn place_of_order(id: &str) -> Subject {
    Subject::of(&format!("id:hold/{id}"), 0)
}

/// Where it is marked that another process than its keeper has settled a hold.
fn place_of_mark(order: &Order) -> Subject {
    let id = order.id.as_deref().unwrap_or_default();
    Subject::of(&format!("id:settled/{}/{id}", order.held_at), 0)
}
