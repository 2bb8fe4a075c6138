//! JSON Web Tokens: checking their signatures, and remembering those that were good.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, AlgorithmFamily, Validation};
use quick_cache::sync::Cache;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::claims::Claims;
use super::finding::Verified;
use super::signing_keys::SigningKeys;
use crate::Caller;
use crate::time::Millis;

const MAX_TOKEN_LENGTH: usize = 16 << 10;

/// A well-signed token's caller and lifetime, or why it has none.
type Reading = Result<(Caller, Range<Millis>), String>;

pub(crate) struct Jwt {
    keys: SigningKeys,
    algorithms: Vec<Algorithm>,
    claims: Claims,
    /// Whether the keys come from a URL, and so may lag behind the issuer's.
    is_published: bool,
    /// A cache by the token's digest, as a signature check costs far more than the rest of a
    /// decision.
    well_signed: Cache<[u8; 32], Reading>,
    /// The key that signed the latest good token, which is tried first.
    likeliest: AtomicUsize,
}

/// A token, and the keys that may have signed it.
pub(super) struct Trial {
    jwt: Arc<Jwt>,
    token: Vec<u8>,
    algorithm: Algorithm,
    keys: Vec<usize>,
}

impl Jwt {
    pub(crate) fn new(
        keys: SigningKeys,
        algorithms: Vec<Algorithm>,
        claims: Claims,
        is_published: bool,
    ) -> Self {
        let well_signed = Cache::new(10_000);
        let likeliest = AtomicUsize::new(0);
        Self { keys, algorithms, claims, is_published, well_signed, likeliest }
    }

    /// Returns the slow signature check that the token needs or, as `Err`, the result if it needs
    /// none.
    pub(super) fn begin(self: &Arc<Self>, token: &[u8], now: Millis) -> Result<Trial, Verified> {
        // Some libraries accept padding, so the app may know this caller.
        let token = &token[..token.iter().rposition(|&byte| byte != b'=').map_or(0, |at| at + 1)];
        if token.len() > MAX_TOKEN_LENGTH {
            return Err(Verified::Nobody);
        } else if let Some(reading) = self.well_signed.get(&digest(token)) {
            return Err(at(reading, now));
        }
        let header = jsonwebtoken::decode_header(token).map_err(|_| self.failed(token))?;
        let may_have_signed = |&index: &usize| {
            let (id, key) = &self.keys.0[index];
            key.family() == header.alg.family()
                && (id.is_none() || header.kid.is_none() || *id == header.kid)
        };
        let mut keys: Vec<_> = (0..self.keys.0.len()).filter(may_have_signed).collect();
        keys.sort_by_key(|&index| index != self.likeliest.load(Relaxed));
        let trial =
            Trial { jwt: Arc::clone(self), token: token.into(), algorithm: header.alg, keys };
        match header.alg {
            unlisted if !self.algorithms.contains(&unlisted) => Err(self.failed(token)),
            _ if trial.keys.is_empty() && self.is_published && self.is_meant_for_us(token) => {
                Err(Verified::UnknownKey)
            }
            quick if quick.family() == AlgorithmFamily::Hmac => Err(trial.run(usize::MAX, now).0),
            _ => Ok(trial),
        }
    }

    /// What a `token` is that can't be verified. The app may have other tokens of its own.
    fn failed(&self, token: &[u8]) -> Verified {
        if self.is_meant_for_us(token) { Verified::Wrong } else { Verified::Nobody }
    }

    /// Whether the unverified `token` names one of the issuers or, if there are none, of the algorithms.
    fn is_meant_for_us(&self, token: &[u8]) -> bool {
        if self.claims.issuer.is_empty() {
            let header = jsonwebtoken::decode_header(token);
            return header.is_ok_and(|header| self.algorithms.contains(&header.alg));
        }
        let payload = token.split(|&byte| byte == b'.').nth(1).unwrap_or_default();
        let payload = URL_SAFE_NO_PAD.decode(payload).unwrap_or_default();
        self.claims.has_issuer_of(&serde_json::from_slice(&payload).unwrap_or_default())
    }
}

impl Trial {
    pub(super) fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// Tries up to `most` keys. Returns the result and, if no key fits, how many were tried.
    pub(super) fn run(self, most: usize, now: Millis) -> (Verified, usize) {
        // The claims are checked afterwards, and against the engine's clock.
        let jwt = &self.jwt;
        let mut validation = Validation::new(self.algorithm);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        validation.required_spec_claims.clear();
        for &index in self.keys.iter().take(most) {
            if let Ok(signed) =
                jsonwebtoken::decode::<Value>(&self.token, &jwt.keys.0[index].1, &validation)
            {
                let reading = jwt.claims.read(&signed.claims);
                jwt.likeliest.store(index, Relaxed);
                jwt.well_signed.insert(digest(&self.token), reading.clone());
                return (at(reading, now), 0);
            }
        }
        // A key that wasn't tried may be the right one.
        let found = if self.keys.len() > most { Verified::Nobody } else { jwt.failed(&self.token) };
        (found, self.keys.len().min(most))
    }
}

/// An expired token isn't an attempt to guess a credential, so its client is only anonymous.
fn at(reading: Reading, now: Millis) -> Verified {
    match reading {
        Ok((caller, life)) if life.contains(&now) => Verified::Caller(caller),
        Ok(_) => Verified::Nobody,
        Err(warning) => Verified::Unaccepted(warning),
    }
}

fn digest(token: &[u8]) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl fmt::Debug for Jwt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jwt").field("claims", &self.claims).finish_non_exhaustive()
    }
}
