//! The HTTP API, through which a program in any language charges meters.

mod calls;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use sha2::{Digest, Sha256};
use weirlock::Shield;
use weirlock::door::RemoteHolds;

use crate::bearer::{bearer_token, unauthorized};
use crate::form::Refusal;
use crate::reply::{FullResponse, content, problem};

const MAX_BODY_LENGTH: usize = 16 << 10;
const SWEEP_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Api {
    shield: Shield,
    holds: RemoteHolds,
    /// Comparing digests keeps the comparison's timing from revealing the token.
    token_digest: [u8; 32],
}

impl Api {
    /// It ends the leases that have run out, for as long as the runtime lives.
    pub(crate) fn start(shield: &Shield, token: &str) -> Arc<Self> {
        let api = Arc::new(Self {
            shield: shield.clone(),
            holds: RemoteHolds::new(shield),
            token_digest: Sha256::digest(token).into(),
        });
        let sweeping = Arc::clone(&api);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_EVERY).await;
                sweeping.holds.sweep().await;
            }
        });
        api
    }

    pub(crate) async fn stop(&self) {
        self.holds.end_all().await;
    }

    pub(crate) async fn serve(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<FullResponse, Infallible> {
        let answer = self.answer(request).await;
        Ok(answer.unwrap_or_else(|Refusal(status, why)| problem(status, &why)))
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<FullResponse, Refusal> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        if path == "/v1/openapi.json" {
            return Ok(content("application/json", include_str!("openapi.json")));
        } else if bearer_token(&head.headers)
            .is_none_or(|token| Sha256::digest(token) != self.token_digest)
        {
            return Ok(unauthorized());
        }
        // The larger futures are boxed, so that a charge doesn't pay for moving them.
        match (head.method == Method::POST, path) {
            (true, "/v1/charge") => self.charge(&read(body).await?).await,
            (true, "/v1/hold") => Box::pin(self.hold(&read(body).await?)).await,
            (true, "/v1/settle") => Box::pin(self.settle(&read(body).await?)).await,
            (_, "/v1/charge" | "/v1/hold" | "/v1/settle") => Ok(only("POST")),
            (_, "/v1/usage") if head.method == Method::GET => Box::pin(self.usage(&head)).await,
            (_, "/v1/usage") => Ok(only("GET")),
            _ => Ok(problem(404, "The API has /v1/charge, /v1/hold, /v1/settle and /v1/usage")),
        }
    }
}

async fn read(body: Incoming) -> Result<bytes::Bytes, Refusal> {
    match Limited::new(body, MAX_BODY_LENGTH).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(Refusal(413, "a body is 16 KB at most".into()))
        }
        Err(_) => Err(Refusal::wrong("the request's body broke off")),
    }
}

fn only(method: &'static str) -> FullResponse {
    let mut refusal = problem(405, &format!("Use {method}"));
    refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static(method));
    refusal
}
