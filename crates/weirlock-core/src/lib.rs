//! The rules of Weirlock, free of I/O: time is always an argument.
//!
//! A [`Visit`] (who is it, which rules match) becomes a [`Plan`]. A store answers the plan with an
//! [`Outcome`], and the two together make a [`Decision`].
//!
//! This crate is a part of `weirlock` and promises no stable interface of its own.

mod algorithm;
pub mod ban;
pub mod bots;
mod caller;
mod callers;
pub mod challenge;
mod charge;
mod client_address;
mod counter;
mod decision;
mod limit;
pub mod manual;
mod networks;
pub mod packed;
mod plan;
pub mod policy;
pub mod response;
pub mod risk;
mod route;
mod rule;
mod status;
pub mod store_url;
mod subject;
pub mod text;
pub mod time;
pub mod top;
mod visit;

pub use algorithm::Usage;
pub use caller::Caller;
pub use callers::{BadCredential, Identity};
pub use charge::{Charge, Hold, Terms};
pub use client_address::Peer;
pub use counter::{Counter, LEASE};
pub use decision::{Decision, Quota, Verdict};
pub use limit::{Algorithm, Limit, Limits, MAX_AMOUNT};
pub use plan::{Outcome, Plan, Watch};
pub use policy::Policy;
pub use rule::{By, Mode, OnStoreError, Rule};
pub use status::Statuses;
pub use subject::Subject;
pub use visit::{Context, HeaderValue, Request, Step, Visit};
