//! A [tower](https://docs.rs/tower) layer, for axum, hyper and any server built on the `http`
//! crate.
//!
//! ```
//! use axum::routing::get;
//! use axum::{Extension, Router};
//! use weirlock::tower::Rule;
//! use weirlock::{Decision, Shield};
//!
//! async fn search(Extension(decision): Extension<Decision>) -> String {
//!     format!("{:?} left", decision.quota.map(|quota| quota.remaining()))
//! }
//!
//! let shield = Shield::builder().store("memory://").limit("300/minute").build()?;
//! let searches = shield.layer().rule(Rule::new("search").limit("30/minute"))?;
//! let app: Router = Router::new().route("/search", get(search).layer(searches)).layer(shield.layer());
//! # Ok::<(), weirlock::Error>(())
//! ```
//!
//! The first layer that a request meets applies the policy, and serves the endpoints for challenges
//! under `/.weirlock/`. An inner layer, such as `searches` above, applies only its own rules, in a
//! second decision. A refusal is a response, never an error. The layer needs a Tokio runtime.
//!
//! # Who is calling
//!
//! The layer reads the connection's address from the request's [`SocketAddr`](std::net::SocketAddr)
//! extension, or from axum's `ConnectInfo`. With axum, serve
//! `app.into_make_service_with_connect_info::<SocketAddr>()`. Without an address, all anonymous
//! clients count as one.
//!
//! To find the caller, the layer first calls your [`ShieldLayer::identify`] function. If that names
//! nobody, the layer looks for a [`Caller`](crate::Caller) that an earlier layer has put in the
//! extensions. Last, it tries the policy's `[callers]`.

mod body;
mod discard;
pub(crate) mod driver;
mod future;
pub(crate) mod identity_headers;
mod layer;
mod request;
mod response;
mod rule;
pub(crate) mod service;
mod visit;

pub use self::body::ResponseBody;
pub use self::future::ResponseFuture;
pub use self::layer::ShieldLayer;
pub(crate) use self::request::Head;
pub use self::rule::Rule;
pub use self::service::ShieldService;
pub use self::visit::Visit;
