//! The check endpoint, for a proxy that asks before it passes a request on.
//!
//! | Path | |
//! |---|---|
//! | `/check` | decides on the request that `X-Forwarded-Method`, `-Uri` and `-For` describe |
//! | `/check/…` | for Envoy, which sends the request itself, with `/check` before its path |
//! | `/refusal` | for nginx, which drops a check's body: the refusal for an `X-Request-Id` |
//! | `/.weirlock/…` | the gate, to which the proxy passes requests as they are |
//!
//! Whoever can connect is taken to be the proxy, and no other header stands in for a missing one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use weirlock::Shield;
use weirlock::door::{HasEngine, IDENTITY_HEADERS, LayerSteps};
use weirlock::tower::ShieldLayer;
use weirlock_core::Peer;
use weirlock_core::abuse::challenge::GATE;
use weirlock_core::decision::response::PROBLEM_JSON;

use crate::cors::open_to_all;
use crate::proxy::headers::FORWARDED_FOR;
use crate::reply::{FullResponse, problem};

const GENERATION: usize = 4096;

/// Which kind of proxy sends the checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// nginx accepts only 401 and 403 as refusals, and checks again after an internal redirect.
    Nginx,
    /// Caddy and Traefik relay any refusal as it is.
    Relaying,
    /// Envoy relays any refusal below 500, and takes the others for a failure of the check.
    Envoy,
}

#[derive(Clone)]
pub(crate) struct ForwardAuth {
    dialect: Dialect,
    layer: Arc<ShieldLayer>,
    /// For nginx, the latest answers by their request's id.
    answers: Option<Arc<Answers>>,
}

impl ForwardAuth {
    pub(crate) fn new(dialect: Dialect, shield: &Shield) -> Self {
        if shield.engine().policy().rules.iter().any(|rule| rule.needs_the_response()) {
            shield.engine().warn("forward-auth never sees a response, so concurrent, refund_on and messages do nothing".into());
        }
        if shield.engine().policy().overload.is_some() {
            shield
                .engine()
                .warn("forward-auth never sees a response, so [overload] does nothing".into());
        }
        let answers = (dialect == Dialect::Nginx).then(Arc::default);
        Self { dialect, layer: shield.layer().alone().into(), answers }
    }

    pub(crate) async fn serve(
        self,
        request: Request<Incoming>,
    ) -> Result<FullResponse, Infallible> {
        let unset = match self.dialect {
            Dialect::Envoy => "Envoy must pass on X-Forwarded-For, with use_remote_address",
            _ => "The proxy must set X-Forwarded-Method, -Uri and -For, and nginx X-Request-Id too",
        };
        let id = request.headers().get("x-request-id").filter(|id| id.len() <= 64);
        // A copy, so that the cache doesn't keep the whole request's buffer.
        let id = id.and_then(|id| HeaderValue::from_bytes(id.as_bytes()).ok());
        let answer = match (request.uri().path(), self.answers.clone(), id) {
            (path, ..) if self.dialect == Dialect::Envoy && !path.starts_with(GATE) => {
                self.check_for_envoy(request).await
            }
            ("/check", None, _) => self.check(request).await,
            ("/check", Some(answers), Some(id)) => match answers.get(&id) {
                Some(answer) => Some(for_nginx(answer)),
                None => self.check(request).await.inspect(|a| answers.keep(id, a)).map(for_nginx),
            },
            ("/check", Some(_), None) => None,
            // If we didn't refuse this request, nginx came here for a 403 of its own.
            ("/refusal", Some(answers), Some(id)) => {
                let refusal = answers.get(&id).filter(|answer| !answer.status().is_success());
                Some(refusal.unwrap_or_else(|| problem(403, "Access denied")))
            }
            (path, ..) if path.starts_with(GATE) => self.decide(request).await,
            _ => Some(problem(404, "Checks go to /check")),
        };
        Ok(answer.unwrap_or_else(|| problem(400, unset)))
    }

    async fn check(self, mut request: Request<Incoming>) -> Option<FullResponse> {
        let only = |name| request.headers().get_all(name).into_iter().next_back().cloned();
        let method = only("x-forwarded-method")?.as_bytes().try_into().ok()?;
        let target = only("x-forwarded-uri")?;
        let host = only("x-forwarded-host");
        *request.method_mut() = method;
        host.and_then(|host| request.headers_mut().insert(header::HOST, host));
        self.check_target(target.as_bytes(), request).await
    }

    async fn check_for_envoy(self, request: Request<Incoming>) -> Option<FullResponse> {
        let Some(target) = request.uri().path_and_query()?.as_str().strip_prefix("/check/") else {
            return Some(problem(404, "Checks go to /check: make that the path_prefix"));
        };
        let mut answer = self.check_target(format!("/{target}").as_bytes(), request).await?;
        if answer.status().is_server_error() {
            *answer.status_mut() = StatusCode::TOO_MANY_REQUESTS;
            // A problem's body repeats its status.
            if answer.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == PROBLEM_JSON) {
                *answer.body_mut() = problem(429, "The service is unavailable").into_body();
            }
        }
        Some(answer)
    }

    async fn check_target(
        self,
        target: &[u8],
        mut request: Request<Incoming>,
    ) -> Option<FullResponse> {
        let path = path_of(target);
        // The proxy sends the gate's own requests straight to the gate. So only a path such as
        // `/.weirlock/../search` arrives here with the gate's prefix.
        if percent_decode_str(&path).decode_utf8_lossy().starts_with(GATE) {
            return Some(problem(404, "Weirlock has nothing here"));
        }
        let Ok(uri) = (path + &query_of(target)).parse() else {
            return Some(problem(400, "The path can't be read"));
        };
        // Over HTTP/2, only the target names the host.
        if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
            request.headers_mut().entry(header::HOST).or_insert(host);
        }
        *request.uri_mut() = uri;
        self.decide(request).await
    }

    async fn decide(self, mut request: Request<Incoming>) -> Option<FullResponse> {
        if let Some(peer) = take_last_hop(request.headers_mut())? {
            request.extensions_mut().insert(SocketAddr::new(peer, 0));
        } else {
            request.extensions_mut().remove::<SocketAddr>();
        }
        let is_cross_origin = request.headers().contains_key(header::ORIGIN);
        let mut answer = self.layer.check(request).await.map(Full::new);
        if is_cross_origin {
            open_to_all(&mut answer);
        }
        // The proxy may copy only the headers that are there, and so leave a client's own in place.
        let [caller, tier, _] = IDENTITY_HEADERS;
        if answer.headers().contains_key(tier) {
            answer.headers_mut().entry(caller).or_insert(HeaderValue::from_static(""));
        }
        Some(answer)
    }
}

/// The target's path, percent-encoded: the proxy may accept bytes that our URI parser rejects.
fn path_of(target: &[u8]) -> String {
    let path = target.split(|byte| b"?#".contains(byte)).next().unwrap_or_default();
    let escaped = path.iter().map(|&byte| match byte {
        b'/' | b'%' | b'.' | b'-' | b'_' => char::from(byte).into(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    });
    let path: String = escaped.collect();
    if path.starts_with('/') { path } else { format!("/{path}") }
}

/// The target's query with its `?`, percent-encoded for the same reason as the path.
fn query_of(target: &[u8]) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>');
    let start = target.iter().position(|&byte| byte == b'?').unwrap_or(target.len());
    percent_encode(&target[start..], ESCAPED).to_string()
}

/// Removes the last address from `X-Forwarded-For` and returns it: that is who connected to the
/// proxy. The earlier addresses came from that peer, so they count only if the policy trusts it.
///
/// Returns `None` if the header is missing, and `Some(None)` if its last entry isn't an address.
fn take_last_hop(headers: &mut HeaderMap) -> Option<Option<IpAddr>> {
    let lines: Vec<_> =
        headers.get_all(FORWARDED_FOR).into_iter().map(HeaderValue::as_bytes).collect();
    let chain = Some(lines.join(&b',')).filter(|chain| !chain.is_empty())?;
    let mut hops = chain.rsplitn(2, |&byte| byte == b',');
    let peer = Peer::parse(String::from_utf8_lossy(hops.next()?).trim());
    match hops.next().and_then(|earlier| HeaderValue::from_bytes(earlier).ok()) {
        Some(earlier) => headers.insert(FORWARDED_FOR, earlier),
        None => headers.remove(FORWARDED_FOR),
    };
    Some(if let Peer::Address(address) = peer { Some(address) } else { None })
}

/// The latest answers, in two maps: when the new one is full, it replaces the old one. A cache that
/// keeps popular entries would favour old answers, and only recent ones are asked for again.
#[derive(Default)]
struct Answers(Mutex<[HashMap<HeaderValue, FullResponse>; 2]>);

impl Answers {
    fn get(&self, id: &HeaderValue) -> Option<FullResponse> {
        let generations = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        generations.iter().find_map(|answers| answers.get(id)).cloned()
    }

    fn keep(&self, id: HeaderValue, answer: &FullResponse) {
        let [new, old] = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if new.len() == GENERATION {
            *old = std::mem::take(new);
        }
        new.insert(id, answer.clone());
    }
}

fn for_nginx(answer: FullResponse) -> FullResponse {
    if answer.status().is_success() {
        return answer;
    }
    let mut refusal = FullResponse::default();
    *refusal.status_mut() = StatusCode::FORBIDDEN;
    refusal
}
