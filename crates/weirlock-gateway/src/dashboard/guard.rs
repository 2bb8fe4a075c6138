//! Who may use the dashboard.
//!
//! The token travels in a header, never in a cookie. So another site can't make a browser send it,
//! and can't read it by DNS rebinding. The checks of `Origin` and `Host` are a second defence.

use std::io;
use std::net::{IpAddr, SocketAddr};

use http::uri::Authority;
use http::{Request, header};
use sha2::{Digest, Sha256};
use weirlock_core::staff::{Member, Role};

use super::TokenFile;
use crate::bearer::bearer_token;
use crate::reply::{FullResponse, problem};

pub(super) struct Guard {
    /// The single token's SHA-256. Comparing digests keeps the comparison's timing from revealing the
    /// token.
    digest: Option<[u8; 32]>,
    pub(super) tokens: Option<TokenFile>,
    is_loopback: bool,
}

pub(super) fn new_token() -> io::Result<String> {
    let half = || getrandom::u64().map_err(|error| io::Error::other(error.to_string()));
    Ok(format!("{:016x}{:016x}", half()?, half()?))
}

impl Guard {
    pub(super) fn new(token: Option<&str>, tokens: Option<TokenFile>, address: SocketAddr) -> Self {
        let digest = token.map(|token| Sha256::digest(token).into());
        Self { digest, tokens, is_loopback: address.ip().is_loopback() }
    }

    /// The refusal of a request from another site.
    pub(super) fn refusal<B>(&self, request: &Request<B>) -> Option<FullResponse> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = request.uri().authority().map(Authority::as_str).or(text(header::HOST));
        let origin = text(header::ORIGIN)
            .map(|origin| origin.split_once("://").map_or("?", |(_, host)| host));
        // `Host` is checked only on loopback. Elsewhere, the dashboard may have any host name.
        if self.is_loopback && !host.is_some_and(is_local) {
            return Some(problem(
                403,
                "On loopback, the dashboard is reached by its address or as localhost",
            ));
        } else if origin.is_some_and(|origin| Some(origin) != host) {
            return Some(problem(403, "Requests from other sites are refused"));
        }
        None
    }

    /// Whose token the request has.
    pub(super) fn member<B>(&self, request: &Request<B>) -> Option<Member> {
        let digest = Sha256::digest(bearer_token(request.headers())?).into();
        if Some(digest) == self.digest {
            let peer = request.extensions().get::<SocketAddr>().expect("the server names it");
            return Some(Member { name: format!("dashboard@{}", peer.ip()), role: Role::Admin });
        }
        self.tokens.as_ref()?.member(&digest)
    }
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}
