//! The interface for doors: the adapters that take a request from a server, and apply the decision.
//!
//! **It is for Weirlock's own crates, and changes with any release.** [`Visit`] explains how a door
//! works, and [`Console`] has what the command and the dashboard need.

pub use crate::builder::BuilderSettings;
pub use crate::challenge::solve;
pub use crate::charging::{Decided, Pending};
pub use crate::engine::Engine;
pub use crate::fault::Cause as FaultCause;
pub use crate::files::read as read_file;
pub use crate::login::{Attempt, LoginGuard};
pub use crate::operator::actions::{Action, Details, Effect, Warning};
pub use crate::operator::changes::span;
pub use crate::operator::console::Console;
pub use crate::operator::customer::{Customer, RuleSummary};
pub use crate::operator::fleet::{Fleet, HostReport, Notice, Outage};
pub use crate::operator::statistics::{
    Client, Clients, Range, Refused, Series, ShadowRule, Traffic,
};
pub use crate::page::Page;
pub use crate::reply::Reply;
pub use crate::runtime::clock::Clock;
pub use crate::runtime::event_queue::{Batch, EventQueue, EventThread};
pub use crate::runtime::supervisor::has_background_threads;
pub use crate::shield::HasEngine;
pub use crate::telemetry::exposition::{Metric, Sample};
pub use crate::telemetry::metrics::{DecisionLabel, empty_metrics};
#[cfg(feature = "tower")]
pub use crate::tower::driver::{LayerSteps, Unanswered, page_for};
#[cfg(feature = "tower")]
pub use crate::tower::identity_headers::{IDENTITY_HEADERS, add_identity};
#[cfg(feature = "tower")]
pub use crate::tower::service::serve;
pub use crate::visit::{BodyError, Input, Job, Next, NoRequest, Reserved, Rules, Visit, Who};
pub use crate::work::check::CheckSteps;
pub use crate::work::order::{Order, Receipt};
pub use crate::work::remote_holds::{DEFAULT_LEASE, RemoteHolds};
