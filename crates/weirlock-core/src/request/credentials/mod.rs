//! The policy's `[callers]`: verifying who calls, without any code of the app's.

mod api_keys;
#[cfg(feature = "jwt")]
mod claims;
mod finding;
#[cfg(feature = "jwt")]
mod jwt;
#[cfg(feature = "jwt")]
mod signing_keys;

use std::sync::Arc;

pub(crate) use self::api_keys::ApiKeys;
#[cfg(feature = "jwt")]
pub(crate) use self::claims::Claims;
use self::finding::caller;
pub use self::finding::{BadCredential, Identity, Verified};
#[cfg(feature = "jwt")]
pub(crate) use self::jwt::Jwt;
#[cfg(feature = "jwt")]
pub(crate) use self::signing_keys::{SigningKeys, algorithm};
use crate::time::Millis;
use crate::{HeaderValue, Request};

/// How far a request's credentials have been checked.
pub enum Verification {
    /// The check is complete.
    Done(Verified),
    /// A token's signature is still to be checked.
    Unchecked(SignatureCheck),
}

/// A pending check of a token's signature. It may take a millisecond for each key.
pub struct SignatureCheck {
    /// How many keys may have signed the token.
    pub keys: usize,
    /// Tries up to the given number of keys. Returns the result and, if none fits, how many it
    /// tried.
    pub run: Box<dyn FnOnce(usize) -> (Verified, usize) + Send>,
}

/// The headers in which a trusted proxy names the caller.
#[derive(Debug, Clone)]
pub(crate) struct ProxyHeaders {
    pub(crate) id: String,
    pub(crate) tier: Option<String>,
    /// Each kind of group, with the header that names it.
    pub(crate) groups: Vec<(String, String)>,
}

impl ProxyHeaders {
    pub(crate) fn all(&self) -> impl Iterator<Item = &String> {
        [&self.id].into_iter().chain(&self.tier).chain(self.groups.iter().map(|(_, header)| header))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Callers {
    pub(crate) from_proxy: Option<ProxyHeaders>,
    /// The header's name and the keys, which are `None` until they are downloaded.
    pub(crate) api_keys: Option<(String, Option<Arc<ApiKeys>>)>,
    #[cfg(feature = "jwt")]
    pub(crate) jwt: Option<(String, Arc<Jwt>)>,
    /// Where the keys for tokens are published.
    pub(crate) key_url: Option<String>,
    /// Each file and URL that it takes keys from.
    pub(crate) files: Vec<String>,
}

impl Callers {
    pub(crate) fn headers(&self) -> impl Iterator<Item = &str> {
        let headers =
            [self.from_proxy.as_ref().map(|of| &of.id), self.api_keys.as_ref().map(|of| &of.0)];
        #[cfg(feature = "jwt")]
        let headers = [headers[0], headers[1], self.jwt.as_ref().map(|of| &of.0)];
        headers.into_iter().flatten().map(String::as_str)
    }

    /// The first caller that a proxy's header, an API key or a JWT verifies.
    pub(crate) fn verify(
        &self,
        request: &impl Request,
        is_from_proxy: bool,
        now: Millis,
    ) -> Verification {
        self.try_each(request, is_from_proxy, now).unwrap_or_else(Verification::Done)
    }

    /// Tries each kind of credential. `Err` is not a failure, but a result that ends the search
    /// early.
    #[cfg_attr(not(feature = "jwt"), expect(unused_variables))]
    fn try_each(
        &self,
        request: &impl Request,
        is_from_proxy: bool,
        now: Millis,
    ) -> Result<Verification, Verified> {
        let text = |name: &str| {
            let value = sole_value(request, name)?.map(|value| value.trim_ascii().to_vec());
            Ok(value
                .and_then(|value| String::from_utf8(value).ok())
                .filter(|text| !text.is_empty()))
        };
        if let Some(ProxyHeaders { id, tier, groups }) =
            if is_from_proxy { self.from_proxy.as_ref() } else { None }
            && let Some(id) = text(id)?
        {
            let tier = tier.as_deref().map(text).transpose()?.flatten();
            let mut named = caller(&id, tier.as_deref());
            for (kind, header) in groups {
                named = named.with_group(kind, &text(header)?.unwrap_or_default());
            }
            return Err(Verified::Caller(named));
        }
        let mut of_key = Verified::Nobody;
        if let Some((header, Some(keys))) = &self.api_keys
            && let Some(key) = credential(request, header)?
        {
            of_key = keys.find(&key).map_or(Verified::Wrong, Verified::Caller);
        }
        #[cfg(feature = "jwt")]
        if let (Verified::Nobody | Verified::Wrong, Some((header, jwt))) = (&of_key, &self.jwt)
            && let Some(token) = credential(request, header)?
        {
            // The token's result wins, unless it is `Nobody`: then a wrong API key stays wrong.
            let or_key = move |found| if found == Verified::Nobody { of_key } else { found };
            return Ok(match jwt.begin(&token, now) {
                Err(found) => Verification::Done(or_key(found)),
                Ok(trial) => Verification::Unchecked(SignatureCheck {
                    keys: trial.key_count(),
                    run: Box::new(move |most| {
                        let (found, wasted) = trial.run(most, now);
                        (or_key(found), wasted)
                    }),
                }),
            });
        }
        Ok(Verification::Done(of_key))
    }
}

/// A header's value. If it is repeated, all lines must be equal, as an app might read any of them.
fn sole_value(request: &impl Request, name: &str) -> Result<Option<HeaderValue>, Verified> {
    let joined = request.header(name);
    if !joined.as_ref().is_some_and(|joined| joined.contains(&b',')) {
        return Ok(joined);
    }
    let mut first = None::<HeaderValue>;
    let mut differs = false;
    request.each_header(&mut |each, value| {
        if each.eq_ignore_ascii_case(name.as_bytes()) {
            differs |= first.get_or_insert_with(|| value.into())[..] != *value;
        }
    });
    if differs { Err(Verified::Ambiguous) } else { Ok(first.or(joined)) }
}

/// The credential in `header`. In `Authorization` only `Bearer` counts: the app has other schemes.
fn credential(request: &impl Request, header: &str) -> Result<Option<HeaderValue>, Verified> {
    let value = sole_value(request, header)?.unwrap_or_default();
    let token = match value.trim_ascii().split_at_checked(6) {
        Some((scheme, [b' ' | b'\t', token @ ..])) if scheme.eq_ignore_ascii_case(b"bearer") => {
            token
        }
        _ if header == "authorization" => return Ok(None),
        _ => &value,
    };
    Ok(Some(token.trim_ascii().into()).filter(|token: &HeaderValue| !token.is_empty()))
}
