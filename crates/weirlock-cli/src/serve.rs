//! `serve` and `dashboard`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use weirlock_gateway::dashboard::Dashboard;
use weirlock_gateway::{Dialect, Gateway, Limits, Log, Role, Upstream};

use crate::arguments::{DEFAULT_POLICY, Target, duration};
use crate::report::{Failure, Report};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("role").required(true))]
pub(crate) struct Serve {
    /// Be a reverse proxy for this server
    #[arg(long, value_name = "URL", group = "role")]
    upstream: Option<Upstream>,
    /// Be the check endpoint for this proxy
    #[arg(long, value_name = "PROXY", group = "role")]
    forward_auth: Option<FrontProxy>,
    /// The address or port to listen on [default: 127.0.0.1:8080, or 9000 with --forward-auth]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The limit for every client, such as 100/minute, in place of the policy's
    #[arg(long)]
    limit: Option<String>,
    /// Serve /health and /metrics on this address or port
    #[arg(long, value_name = "ADDR", value_parser = address)]
    admin: Option<SocketAddr>,
    /// How many threads serve [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
    /// Send the upstream its own name as Host, in place of the client's
    #[arg(long, conflicts_with = "forward_auth")]
    rewrite_host: bool,
    /// How long the upstream may take to start a response
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    upstream_timeout: Duration,
    /// How long a request's head may take to arrive
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    header_timeout: Duration,
    /// How long a connection may carry nothing [default: 15s more than --upstream-timeout]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    idle_timeout: Option<Duration>,
    /// How many connections may be open
    #[arg(long, value_name = "N", default_value = "10000", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    max_connections: u32,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum FrontProxy {
    Nginx,
    Traefik,
    Caddy,
}

#[derive(Debug, Args)]
pub(crate) struct Show {
    /// The address or port to listen on
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:8900")]
    listen: SocketAddr,
    /// The bearer token [default: WEIRLOCK_DASHBOARD_TOKEN, or else a new one]
    #[arg(long)]
    token: Option<String>,
}

/// A port alone is on loopback.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback =
        text.trim_start_matches(':').parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on_loopback.ok().or_else(named).ok_or("give an address and a port, like 0.0.0.0:8080")
}

pub(crate) fn gateway(options: Serve, target: &Target, json: bool) -> Result<Report, Failure> {
    if options.limit.is_none() && target.policy_file().is_none() {
        let why =
            format!("there is no {DEFAULT_POLICY} here: give --limit 100/minute, or --policy FILE");
        return Err(Failure::usage(why));
    }
    let log = Log { json };
    let builder =
        options.limit.iter().fold(target.builder(), |builder, limit| builder.limit(limit));
    let shield = builder.on_event(move |event| log.event(event)).build()?;
    let (timeout, rewrites_host) = (options.upstream_timeout, options.rewrite_host);
    let (role, port) = match (options.upstream, options.forward_auth) {
        (Some(upstream), _) => (Role::Proxy { upstream, timeout, rewrites_host }, 8080),
        (None, Some(FrontProxy::Nginx)) => (Role::ForwardAuth(Dialect::Nginx), 9000),
        (None, _) => (Role::ForwardAuth(Dialect::Relaying), 9000),
    };
    let gateway = Gateway {
        role,
        listen: options.listen.unwrap_or((Ipv4Addr::LOCALHOST, port).into()),
        admin: options.admin,
        workers: options.workers.map(usize::from),
        limits: Limits {
            connections: options.max_connections,
            header_time: options.header_timeout,
            idle_time: options.idle_timeout.unwrap_or(timeout + Duration::from_secs(15)),
        },
        log,
    };
    gateway.run(shield).map(|()| Report::silent()).map_err(|error| Failure::new(error.to_string()))
}

pub(crate) fn dashboard(options: Show, target: &Target, json: bool) -> Result<Report, Failure> {
    let from_environment =
        || std::env::var("WEIRLOCK_DASHBOARD_TOKEN").ok().filter(|t| !t.is_empty());
    let token = options.token.or_else(from_environment).map(|token| token.trim().to_owned());
    if token
        .as_ref()
        .is_some_and(|t| t.is_empty() || !t.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err(Failure::usage(
            "a token is ASCII, without spaces: `openssl rand -hex 16` makes one",
        ));
    } else if token.as_ref().is_some_and(|token| token.len() < 16) {
        eprintln!("warning: a token of under 16 characters can be guessed");
    }
    let dashboard = Dashboard { listen: options.listen, token, log: Log { json } };
    let result = dashboard.run(crate::on_call::operator(target)?);
    result.map(|()| Report::silent()).map_err(|error| Failure::new(error.to_string()))
}
