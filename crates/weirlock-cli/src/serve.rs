//! `serve` and `dashboard`.

use std::net::Ipv4Addr;
use std::time::Duration;

use weirlock::door::{BuilderSettings, HasEngine};
use weirlock_core::abuse::challenge::Secret;
use weirlock_gateway::dashboard::{Dashboard, TokenFile};
use weirlock_gateway::{Certificate, Dialect, Gateway, Limits, Log, Role};

use crate::arguments::{DEFAULT_POLICY, FrontProxy, Serve, Show, Target, Tls};
use crate::report::{Failure, Report};

pub(crate) fn gateway(options: Serve, target: &Target, json: bool) -> Result<Report, Failure> {
    if options.limit.is_none() && target.policy_file().is_none() {
        let or_limit = if options.api { "" } else { "--limit 100/minute, or " };
        let why = format!("there is no {DEFAULT_POLICY} here: give {or_limit}--policy FILE");
        return Err(Failure::usage(why));
    }
    let api_token = if options.api { Some(api_token()?) } else { None };
    let certificate = certificate(options.tls)?;
    let log = Log { json };
    let builder =
        options.limit.iter().fold(target.builder(), |builder, limit| builder.limit(limit));
    let shield = builder.queue_events(move |event| log.event(&event)).build()?;
    let timeout = options.upstream_timeout;
    let rewrites_host = options.rewrite_host;
    let (role, port) = match (api_token, options.upstream, options.forward_auth) {
        (Some(token), ..) => (Role::Api { token }, 9100),
        (_, Some(upstream), _) => (Role::Proxy { upstream, timeout, rewrites_host }, 8080),
        (.., Some(FrontProxy::Nginx)) => (Role::ForwardAuth(Dialect::Nginx), 9000),
        (.., Some(FrontProxy::Envoy)) => (Role::ForwardAuth(Dialect::Envoy), 9000),
        _ => (Role::ForwardAuth(Dialect::Relaying), 9000),
    };
    if matches!(role, Role::ForwardAuth(_)) {
        shield.engine().expect_no_responses()?;
    }
    let gateway = Gateway {
        role,
        listen: options.listen.unwrap_or((Ipv4Addr::LOCALHOST, port).into()),
        certificate,
        admin: options.admin,
        workers: options.workers.map(usize::from),
        limits: Limits {
            connections: options.max_connections,
            header_time: options.header_timeout,
            idle_time: options.idle_timeout.unwrap_or(timeout + Duration::from_secs(15)),
            shutdown_time: options.shutdown_timeout,
        },
        log,
    };
    let result = gateway.run(shield);
    log.flush();
    result.map(|()| Report::silent()).map_err(|error| Failure::new(error.to_string()))
}

pub(crate) fn dashboard(options: Show, target: &Target, json: bool) -> Result<Report, Failure> {
    let token = options.token.or_else(|| variable("WEIRLOCK_DASHBOARD_TOKEN"));
    let token = token.map(|token| checked_token("the dashboard's", &token)).transpose()?;
    let certificate = certificate(options.tls)?;
    let tokens = options.tokens.map(TokenFile::open).transpose().map_err(Failure::usage)?;
    let dashboard =
        Dashboard { listen: options.listen, certificate, token, tokens, log: Log { json } };
    let operator = crate::on_call::operator(target)?;
    let target = target.clone();
    let result = dashboard.run(operator, Box::new(move || target.builder().operator()));
    Log { json }.flush();
    result.map(|()| Report::silent()).map_err(|error| Failure::new(error.to_string()))
}

fn certificate(Tls { tls_cert, tls_key }: Tls) -> Result<Option<Certificate>, Failure> {
    let opened = tls_cert.zip(tls_key).map(|(chain, key)| Certificate::open(chain, key));
    opened.transpose().map_err(Failure::usage)
}

fn api_token() -> Result<Secret, Failure> {
    let unset = "--api needs a token in WEIRLOCK_API_TOKEN: `openssl rand -hex 16` makes one";
    let token = variable("WEIRLOCK_API_TOKEN").ok_or_else(|| Failure::usage(unset))?;
    checked_token("the API's", &token).map(Secret)
}

fn checked_token(whose: &str, token: &str) -> Result<String, Failure> {
    let token = token.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Failure::usage(format!(
            "{whose} token must be ASCII, without spaces: `openssl rand -hex 16` makes one"
        )));
    } else if token.len() < 16 {
        eprintln!("warning: a token of under 16 characters can be guessed");
    }
    Ok(token.into())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
