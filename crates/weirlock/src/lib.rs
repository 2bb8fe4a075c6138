//! Distributed rate limiting: every worker on every host reaches one atomic decision.
//!
//! ```
//! use weirlock::Shield;
//!
//! let shield = Shield::builder().store("memory://").build()?;
//! let check = || shield.check("2/minute", "user:42").blocking();
//!
//! assert!(check()?.is_allowed() && check()?.is_allowed());
//! assert_eq!(check()?.retry_after_seconds(), Some(30));
//! # Ok::<(), weirlock::Error>(())
//! ```
//!
//! The default store, `local://`, is shared by a host's processes and needs no server. Give
//! `redis://…` to share between hosts. Events go to [`tracing`], under the target `weirlock`.

mod builder;
mod catalog;
mod check;
mod clock;
mod decide;
#[doc(hidden)]
pub mod door;
mod error;
mod events;
mod fault;
mod gate;
mod health;
mod host;
mod location;
mod login;
mod manual;
mod metrics;
mod operator;
#[cfg(test)]
mod properties;
mod redis;
mod report;
mod shield;
mod source;
mod tab;
mod unheeded;
mod visit;
mod waiters;

pub use weirlock_core::policy::PolicyError;
pub use weirlock_core::risk::{Risk, Signal};
pub use weirlock_core::{Decision, Quota, Verdict};

pub use crate::builder::Builder;
pub use crate::check::Check;
pub use crate::error::Error;
pub use crate::events::{Event, EventKind};
pub use crate::health::Health;
pub use crate::operator::{Ban, Explanation, Finding, LimitUsage, Operator, Severity, Unbanned};
pub use crate::shield::Shield;
