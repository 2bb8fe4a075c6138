//! Weirlock's logic: the policy, the algorithms and decisions. It never reads a clock or calls a
//! store: the time is always an argument.
//!
//! For each request, a [`Planner`] finds the client and the rules that match, and makes a [`Plan`].
//! A store carries out the plan and returns an [`Outcome`]. The plan and the outcome together give
//! the [`Decision`].
//!
//! This crate is a part of `weirlock` and promises no stable interface of its own.

pub mod abuse;
mod csv;
pub mod decision;
mod error;
mod hashes;
pub mod internal;
mod limit;
pub mod overload;
pub mod plan;
pub mod policy;
mod request;
mod rule;
pub mod staff;
pub mod text;
pub mod time;

pub use decision::{Decision, Quota, Verdict};
pub use limit::algorithm::Usage;
pub use limit::algorithm::sliding_window::{Slice, Window};
pub use limit::calendar::WindowEnds;
pub use limit::counter::{Companion, Counter, LEASE, Shown};
pub use limit::former::Carried;
pub use limit::statuses::Statuses;
pub use limit::{ANONYMOUS, Algorithm, Limit, Limits, MAX_AMOUNT, MAX_WAIT, Notify};
pub use plan::balance::{Balance, Lot, MAX_LOTS, Split};
pub use plan::billing::{Bill, Billing, Origin, Source, UNLIMITED};
pub use plan::block::{Block, Upkeep};
pub use plan::charge::{Charge, Former, Hold, Terms};
pub use plan::holds::{
    Account, HOLD_EPOCH, HoldReceipt, Holds, MAX_DEBT_AGE, MAX_PAUSE, Step, Tracking,
};
pub use plan::{BanCheck, Outcome, Plan, Recall};
pub use policy::Policy;
pub use policy::planner::{Amount, CallerTerms, OVERDRAFT, PlanContext, Planned, Planner};
pub use request::caller::Caller;
pub use request::client_address::{Peer, ServerTrust};
pub use request::credentials::{BadCredential, Identity, SignatureCheck, Verification, Verified};
pub use request::initiator::{Initiator, is_from_own_page};
pub use request::platform::Platform;
pub use request::proxies::ProxyDoubt;
pub use request::routing::{Routing, is_id, is_prefix};
pub use request::subject::{Subject, SubjectKind};
pub use request::{HeaderValue, Request, encoded_path};
pub use rule::{Customers, Labels, Mode, OnStoreError, Pricing, Rule, Tiers};
