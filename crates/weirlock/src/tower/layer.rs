use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use weirlock_core::Identity;

use super::Rule;
use crate::visit::Rules;
use crate::{BadCredential, Caller, Decision, Error, Shield};

pub(super) type Identify = dyn Fn(&Parts) -> Result<Option<Caller>, BadCredential> + Send + Sync;
type Refuse = dyn Fn(&Decision) -> Response<Bytes> + Send + Sync;

/// Protects the services that it wraps. See the [module's guide](super).
#[derive(Clone)]
#[must_use]
pub struct ShieldLayer {
    pub(super) shield: Shield,
    pub(super) rules: Rules,
    pub(super) identify: Option<Arc<Identify>>,
    pub(super) refuse: Option<Arc<Refuse>>,
    pub(super) is_alone: bool,
}

impl Shield {
    /// A layer that applies the policy.
    pub fn layer(&self) -> ShieldLayer {
        self.0.find_logins(&[], false);
        ShieldLayer {
            shield: self.clone(),
            rules: Rules::new(),
            identify: None,
            refuse: None,
            is_alone: false,
        }
    }
}

impl ShieldLayer {
    /// Also applies `rule`, to every request that reaches this layer.
    pub fn rule(mut self, rule: Rule) -> Result<Self, Error> {
        let rule = rule.check()?;
        self.shield.0.expect(&rule);
        self.rules.push(rule.into());
        Ok(self)
    }

    /// Sets the function that finds each request's caller. The function returns `Ok(None)` for an
    /// anonymous client, and `Err(BadCredential)` for a wrong credential.
    ///
    /// Verify the credential before you return a caller. Otherwise a client can make up keys, and
    /// get a new quota with each one.
    ///
    /// ```
    /// # let shield = weirlock::Shield::builder().store("memory://").build()?;
    /// # fn account_of(_: &[u8]) -> Option<(&'static str, &'static str)> { None }
    /// use weirlock::{BadCredential, Caller};
    ///
    /// let layer = shield.layer().identify(|request| {
    ///     let Some(key) = request.headers.get("x-api-key") else { return Ok(None) };
    ///     let (id, plan) = account_of(key.as_bytes()).ok_or(BadCredential)?;
    ///     Ok(Some(Caller::new(id).with_tier(plan)))
    /// });
    /// # Ok::<(), weirlock::Error>(())
    /// ```
    pub fn identify<F>(self, identify: F) -> Self
    where
        F: Fn(&Parts) -> Result<Option<Caller>, BadCredential> + Send + Sync + 'static,
    {
        Self { identify: Some(Arc::new(identify)), ..self }
    }

    /// Sets the function that builds the response to a refused request. It is not called for
    /// challenges. The layer still adds the quota headers.
    pub fn on_refusal<F>(self, refuse: F) -> Self
    where
        F: Fn(&Decision) -> Response<Bytes> + Send + Sync + 'static,
    {
        Self { refuse: Some(Arc::new(refuse)), ..self }
    }
}

impl fmt::Debug for ShieldLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShieldLayer").field("shield", &self.shield).finish_non_exhaustive()
    }
}

/// The caller that `identify` names, or else the one in the request's extensions.
pub(super) fn identity_in(parts: &Parts, identify: Option<&Identify>) -> Identity {
    let named = identify.map_or(Ok(None), |identify| identify(parts))?;
    Ok(named.or_else(|| parts.extensions.get().cloned()))
}
