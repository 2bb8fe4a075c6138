//! The flags of `serve` and `dashboard`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use weirlock_gateway::Upstream;

use super::duration;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("role").required(true))]
pub(crate) struct Serve {
    /// Be a reverse proxy for this server: an http or https URL, or unix:PATH
    #[arg(long, value_name = "URL", group = "role")]
    pub(crate) upstream: Option<Upstream>,
    /// Be the check endpoint for this proxy, which asks Weirlock about each request
    #[arg(long, value_name = "PROXY", group = "role")]
    pub(crate) forward_auth: Option<FrontProxy>,
    /// Serve the API through which programs charge meters, behind the token in WEIRLOCK_API_TOKEN
    #[arg(long, group = "role", conflicts_with_all = ["limit", "rewrite_host"])]
    pub(crate) api: bool,
    /// The address or port to listen on [default: 127.0.0.1:8080, 9000 with --forward-auth, or 9100 with --api]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub(crate) listen: Option<SocketAddr>,
    #[command(flatten)]
    pub(crate) tls: Tls,
    /// The limit for every client, such as 100/minute, in place of the policy's
    #[arg(long)]
    pub(crate) limit: Option<String>,
    /// Serve /health, /ready and /metrics on this address or port
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub(crate) admin: Option<SocketAddr>,
    /// How many threads serve requests [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(crate) workers: Option<u16>,
    /// Send the upstream its own name as Host, in place of the client's
    #[arg(long, conflicts_with = "forward_auth")]
    pub(crate) rewrite_host: bool,
    /// How long the upstream may take to start a response
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    pub(crate) upstream_timeout: Duration,
    /// How long a request's head (its first line and headers) may take to arrive
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    pub(crate) header_timeout: Duration,
    /// How long a connection may carry nothing before it is closed [default: 15s more than --upstream-timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(crate) idle_timeout: Option<Duration>,
    /// How long the requests in progress may take to end, after a signal to stop
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "25s")]
    pub(crate) shutdown_timeout: Duration,
    /// How many connections may be open
    #[arg(long, value_name = "N", default_value = "10000", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub(crate) max_connections: u32,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum FrontProxy {
    Nginx,
    Traefik,
    Caddy,
    Envoy,
}

#[derive(Debug, Args)]
pub(crate) struct Tls {
    /// Serve HTTPS with the certificate chain in this PEM file, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Show {
    /// The address or port to listen on
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:8900")]
    pub(crate) listen: SocketAddr,
    #[command(flatten)]
    pub(crate) tls: Tls,
    /// The bearer token that opens the dashboard [default: WEIRLOCK_DASHBOARD_TOKEN, or else a new one]
    #[arg(long)]
    pub(crate) token: Option<String>,
    /// A file with DIGEST,name,role on each line: a token's SHA-256, and viewer, support or admin
    #[arg(long, value_name = "FILE")]
    pub(crate) tokens: Option<PathBuf>,
}

/// A port alone is on loopback.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback =
        text.trim_start_matches(':').parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on_loopback.ok().or_else(named).ok_or("give an address and a port, like 0.0.0.0:8080")
}
