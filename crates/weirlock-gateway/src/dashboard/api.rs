//! The JSON API, which `web/openapi.json` describes.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{get, post};
use http::request::Parts;
use serde::Serialize;
use serde_json::json;
use weirlock::door::{Console, Range};
use weirlock::{Allowance, AuditEntry, Error, Override};
use weirlock_core::Subject;
use weirlock_core::staff::Member;

use super::bans::Bans;
use super::change::change;
use super::current::Current;
use super::guard::Guard;
use super::health::{Health, Losses};
use super::search::Search;
use super::statistics::{Clients, Traffic};
use super::usage::usage;
use crate::Log;
use crate::form::{Refusal, parameter};
use crate::reply::{self, FullResponse, content, problem};

const MAX_BODY_LENGTH: usize = 16 << 10;
const MAX_PAGE_LENGTH: usize = 1000;

/// Answers a request's head and body. It may block.
type Endpoint = fn(&Api, &Parts, &[u8]) -> Answer;
type Answer = Result<FullResponse, Refusal>;

pub(super) struct Api {
    current: Current,
    bans: Arc<Bans>,
    guard: Arc<Guard>,
    losses: Losses,
    log: Log,
}

impl Api {
    pub(super) fn new(current: Current, guard: Arc<Guard>, log: Log) -> Arc<Self> {
        let api =
            Arc::new(Self { current, bans: Arc::default(), guard, losses: Losses::default(), log });
        let early = Arc::clone(&api);
        std::thread::spawn(move || {
            // From now on, a restart of the store is noticed.
            Health::read(early.current.opened(), &early.losses);
            early.bans.read(&*early.current.console()?)
        });
        api
    }

    /// The routes under `/api`.
    pub(super) fn routes(self: Arc<Self>) -> Router {
        let endpoint =
            |answer: Endpoint| move |State(api), request| Self::call(api, request, answer);
        let openapi = async || content("application/json", include_str!("web/openapi.json"));
        Router::new()
            .route("/openapi.json", get(openapi))
            .route("/traffic", get(endpoint(Self::traffic)))
            .route("/clients", get(endpoint(Self::clients)))
            .route("/health", get(endpoint(Self::health)))
            .route("/why", get(endpoint(Self::why)))
            .route("/bans", get(endpoint(Self::bans)))
            .route("/overrides", get(endpoint(Self::overrides)))
            .route("/allowances", get(endpoint(Self::allowances)))
            .route("/me", get(endpoint(Self::me)))
            .route("/customer", get(endpoint(Self::customer)))
            .route("/rules", get(endpoint(Self::rules)))
            .route("/audit", get(endpoint(Self::audit)))
            .route("/usage", get(endpoint(Self::usage)))
            .route("/limit", post(endpoint(Self::change)))
            .route("/grant", post(endpoint(Self::change)))
            .route("/mode", post(endpoint(Self::change)))
            .route("/undo", post(endpoint(Self::change)))
            .route("/unblock", post(endpoint(Self::change)))
            .route("/disallow", post(endpoint(Self::change)))
            .route("/ban", post(endpoint(Self::change)))
            .route("/unban", post(endpoint(Self::change)))
            .route("/allow", post(endpoint(Self::change)))
            .route("/reset", post(endpoint(Self::change)))
            .method_not_allowed_fallback(async || {
                problem(405, "Use GET to read, and POST to change")
            })
            .fallback(async || problem(404, "The API has nothing here: see /api/openapi.json"))
            .with_state(self)
    }

    async fn call(api: Arc<Self>, request: Request, endpoint: Endpoint) -> FullResponse {
        let (parts, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(body, MAX_BODY_LENGTH).await else {
            return problem(413, "A request's body is 16 KB at most");
        };
        match tokio::task::spawn_blocking(move || endpoint(&api, &parts, &body)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(Refusal(status, why))) => problem(status, &why),
            Err(_) => problem(503, "The request failed"),
        }
    }

    fn traffic(&self, request: &Parts, _: &[u8]) -> Answer {
        let range = match parameter(request, "range").as_deref() {
            Some("live") => Range::Live,
            Some("hour") | None => Range::Hour,
            Some("day") => Range::Day,
            Some(_) => return Err(Refusal::wrong(r#"range is "live", "hour" or "day""#)),
        };
        answer(Traffic::new(&self.current.console()?.traffic(range)?))
    }

    fn clients(&self, request: &Parts, _: &[u8]) -> Answer {
        let console = self.current.console()?;
        let clients = console.clients(parameter(request, "rule").as_deref())?;
        let subjects =
            clients.refused.iter().map(|row| Subject::parse(&row.client.subject, 128).ok());
        let banned = self.bans.cover(&console, &subjects.collect::<Vec<_>>())?;
        answer(Clients::new(&clients, banned))
    }

    fn health(&self, _: &Parts, _: &[u8]) -> Answer {
        let mut health = Health::read(self.current.opened(), &self.losses);
        if let Some(error) = self.guard.tokens.as_ref().and_then(|tokens| tokens.error()) {
            health.warn_of_tokens(&error);
        }
        answer(health)
    }

    fn me(&self, request: &Parts, _: &[u8]) -> Answer {
        let Member { name, role } = request.extensions.get().expect("the guard names it");
        answer(json!({ "name": name, "role": role.as_str() }))
    }

    fn why(&self, request: &Parts, _: &[u8]) -> Answer {
        let subject = parameter(request, "subject").unwrap_or_default();
        answer(self.current.console()?.why(&subject)?)
    }

    fn customer(&self, request: &Parts, _: &[u8]) -> Answer {
        let subject = parameter(request, "subject").unwrap_or_default();
        answer(self.current.console()?.customer(&subject)?)
    }

    fn rules(&self, _: &Parts, _: &[u8]) -> Answer {
        answer(json!({ "rules": self.current.console()?.rules()? }))
    }

    fn usage(&self, request: &Parts, _: &[u8]) -> Answer {
        usage(&*self.current.console()?, request, page(request)?.1)
    }

    fn bans(&self, request: &Parts, _: &[u8]) -> Answer {
        let console = self.current.console()?;
        answer(self.bans.page(&console, &search(request, &console), page(request)?)?)
    }

    fn overrides(&self, request: &Parts, _: &[u8]) -> Answer {
        let console = self.current.console()?;
        let search = search(request, &console);
        let mut all = console.overrides()?;
        all.retain(|Override { subject, rule, .. }| {
            search.finds(subject, &format!("{subject} {rule}").to_lowercase())
        });
        listing(request, "overrides", &all)
    }

    fn allowances(&self, request: &Parts, _: &[u8]) -> Answer {
        let console = self.current.console()?;
        let search = search(request, &console);
        let mut all = console.allowances()?;
        all.retain(|Allowance { subject, .. }| search.finds(subject, &subject.to_lowercase()));
        listing(request, "allowances", &all)
    }

    fn audit(&self, request: &Parts, _: &[u8]) -> Answer {
        let console = self.current.console()?;
        let search = search(request, &console);
        let mut all = console.audit(parameter(request, "subject").as_deref())?;
        all.retain(|AuditEntry { subject, who, action, detail, .. }| {
            search.finds(subject, &format!("{subject} {who} {action} {detail}").to_lowercase())
        });
        listing(request, "audit", &all)
    }

    fn change(&self, request: &Parts, body: &[u8]) -> Answer {
        answer(change(&*self.current.console()?, &self.bans, self.log, request, body)?)
    }
}

fn answer(body: impl Serialize) -> Answer {
    Ok(reply::json(&json!(body)))
}

fn search(request: &Parts, console: &Console) -> Search {
    Search::new(&parameter(request, "search").unwrap_or_default(), console)
}

/// The page of `all` that the request asks for, under this `name`.
fn listing<T: Serialize>(request: &Parts, name: &str, all: &[T]) -> Answer {
    let (offset, limit) = page(request)?;
    let shown: Vec<_> = all.iter().skip(offset).take(limit).collect();
    answer(json!({ "total": all.len(), name: shown }))
}

/// Reads the `offset` and `limit` parameters.
fn page(request: &Parts) -> Result<(usize, usize), Error> {
    let number = |name, usual, most| {
        let number = parameter(request, name).map_or(Some(usual), |text| text.parse().ok());
        let wrong = || Error::Argument(format!("{name} is a whole number from 0 to {most}"));
        number.filter(|&number| number <= most).ok_or_else(wrong)
    };
    Ok((number("offset", 0, u32::MAX as usize)?, number("limit", 50, MAX_PAGE_LENGTH)?))
}
