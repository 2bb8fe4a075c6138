#![doc = include_str!("guide.md")]
#![cfg_attr(not(feature = "redis"), allow(dead_code, reason = "shared modules also serve Redis"))]

mod builder;
mod challenge;
mod charging;
mod control;
mod crawler_checks;
pub mod door;
mod engine;
mod error;
mod fault;
mod files;
mod host;
#[cfg(any(feature = "captcha", feature = "downloads"))]
mod http_client;
mod ledger;
mod limit_usage;
mod login;
mod operator;
mod overload;
mod page;
#[cfg(test)]
mod properties;
mod proxy_check;
mod random;
mod reload;
mod reply;
mod runtime;
mod seconds;
mod shield;
mod store;
mod telemetry;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod tls;
#[cfg(feature = "tower")]
pub mod tower;
mod visit;
mod work;

pub use weirlock_core::abuse::risk::{Risk, Signal};
pub use weirlock_core::policy::PolicyError;
pub use weirlock_core::{BadCredential, Caller, Decision, Mode, Quota, Verdict};

pub use crate::builder::Builder;
pub use crate::control::{Finding, Severity};
pub use crate::error::Error;
pub use crate::ledger::report::{Part, Period, Report, UsageRow};
pub use crate::limit_usage::LimitUsage;
pub use crate::operator::{
    Allowance, AuditEntry, Ban, BanKind, Blocker, Cause, Explanation, Operator, Override, RuleMode,
    Unbanned, Unblocked,
};
pub use crate::shield::Shield;
pub use crate::telemetry::events::{Event, EventKind};
pub use crate::telemetry::health::Health;
pub use crate::work::check::Check;
pub use crate::work::held::Held;
pub use crate::work::meter::Metering;
pub use crate::work::payer::Payer;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/how-to/protect-a-rust-service.md")]
struct TheManualsExample;
