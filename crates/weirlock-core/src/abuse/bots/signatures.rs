//! Web Bot Auth: bots that sign their requests, with keys from directories that the policy lists.

use std::ops::Range;

use serde_json::Value;
use sfv::{ListEntry, SerializeValue};
use web_bot_auth::components::{
    CoveredComponent, DerivedComponent, HTTPField, HTTPFieldParameters,
};
use web_bot_auth::keyring::{KeyRing, Thumbprintable};
use web_bot_auth::message_signatures::SignedMessage;
use web_bot_auth::{SignatureAgentLink, WebBotAuthVerifier};

use crate::request::encoded_path;
use crate::rule::facts::plain_host;
use crate::text::{Mistake, decode, field, json};
use crate::time::{DAY, MINUTE, Millis, SECOND};
use crate::{Request, Subject};

const MAX_HEADER_LENGTH: usize = 2048;
const MAX_KEYS: usize = 1000;
/// A signature is accepted for this long at most, as anyone who has seen it can replay it.
const MAX_LIFE: Millis = DAY;
const CLOCK_SKEW: Millis = MINUTE;
/// Some directories give times in milliseconds. In seconds, this would be past the year 5000.
const FIRST_IN_MILLIS: u64 = 100_000_000_000;

/// The policy's `[bots.signatures]`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Signatures {
    /// This site's host names, in lower case. A signature for another site must not work here.
    pub(crate) hosts: Vec<String>,
    pub(crate) signers: Vec<Signer>,
}

/// A bot, and its directory of keys.
#[derive(Debug, Clone)]
pub(crate) struct Signer {
    pub(crate) subject: Subject,
    /// The directory's file or URL.
    pub(crate) place: String,
    /// Whether the operator keeps the directory, whose place then doesn't say whose it is.
    pub(crate) is_a_copy: bool,
    pub(crate) keys: Vec<Key>,
}

#[derive(Debug, Clone)]
pub(crate) struct Key {
    /// It has the key under its thumbprint, and under any `kid`.
    ring: KeyRing,
    life: Range<Millis>,
}

impl Signer {
    /// Whether this is the directory of the `agent` that a request names.
    fn is_at(&self, agent: &str) -> bool {
        let rest = self.place.strip_prefix(agent.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
    }
}

impl Signatures {
    pub(crate) fn has_directory_at(&self, url: &str) -> bool {
        self.signers.iter().any(|signer| signer.place == url)
    }

    /// Those whose keys count for a request that names this `agent`. Anyone can list another's key.
    fn signers_for(&self, agent: Option<&str>) -> impl Iterator<Item = &Signer> {
        let is_listed = agent.is_some_and(|agent| self.signers.iter().any(|s| s.is_at(agent)));
        self.signers.iter().filter(move |signer| match agent {
            Some(agent) if is_listed => signer.is_at(agent),
            Some(_) => signer.is_a_copy,
            None => true,
        })
    }

    /// The bot that has signed `request`. It checks one signature with one key at most.
    pub(crate) fn signer(&self, request: &impl Request, now: Millis) -> Option<Subject> {
        request.header("signature-input")?;
        let message = Message(request);
        let host = message.header("host")?;
        self.hosts.iter().find(|own| **own == plain_host(&host))?;
        let verifier = WebBotAuthVerifier::parse(&message).ok()?;
        let details = &verifier.get_parsed_label().base.parameters.details;
        let millis = |seconds: Option<i64>| Millis::try_from(seconds?).ok()?.checked_mul(1000);
        let created = millis(details.created)?;
        let expires = millis(details.expires)?;
        let end = expires.min(created.saturating_add(MAX_LIFE));
        let is_current = created <= now + CLOCK_SKEW && now.saturating_sub(CLOCK_SKEW) < end;
        if !is_current {
            return None;
        }
        let id = details.keyid.as_ref()?;
        let agent = match verifier.get_signature_agents().first() {
            Some(SignatureAgentLink::External(url)) => Some(url.clone()),
            _ => None,
        };
        let mut owners = self.signers_for(agent.as_deref()).filter_map(|signer| {
            let is_it = |key: &&Key| key.life.contains(&now) && key.ring.get(id).is_some();
            Some((signer.subject, signer.keys.iter().find(is_it)?))
        });
        let (subject, key) = owners.next()?;
        if owners.next().is_some() {
            return None;
        }
        verifier.verify(&key.ring, None).ok().map(|_| subject)
    }
}

/// Reads a key directory, which is a JWK set. Keys other than Ed25519 are left out.
pub(crate) fn parse_directory(bytes: &[u8]) -> Result<Vec<Key>, Mistake> {
    let document = json(&decode(bytes))?;
    let wrong = || Mistake::new(r#"expected a key directory, with Ed25519 keys under "keys""#);
    let listed = field(&document, "keys").and_then(Value::as_array).ok_or_else(wrong)?;
    if listed.len() > MAX_KEYS {
        return Err(Mistake::new(format!("a key directory has {MAX_KEYS} keys at most")));
    }
    let keys: Vec<_> = listed.iter().filter_map(read_key).collect();
    if keys.is_empty() && !listed.is_empty() { Err(wrong()) } else { Ok(keys) }
}

fn read_key(listed: &Value) -> Option<Key> {
    let key: Thumbprintable = serde_json::from_value(listed.clone()).ok()?;
    let mut ring = KeyRing::default();
    ring.try_import_jwk(&key).ok()?;
    if let Some(id) = listed["kid"].as_str() {
        ring.import_raw(id.into(), key.algorithm().ok()?, key.public_key().ok()?);
    }
    let moment = |name| {
        let number = listed[name].as_u64()?;
        Some(if number < FIRST_IN_MILLIS { number * SECOND } else { number })
    };
    let start = moment("nbf").unwrap_or(0).saturating_sub(CLOCK_SKEW);
    Some(Key { ring, life: start..moment("exp").unwrap_or(Millis::MAX) })
}

/// A request, as RFC 9421 signs it. The scheme is always `https`, whatever a proxy has changed.
struct Message<'a, R>(&'a R);

impl<R: Request> Message<'_, R> {
    fn header(&self, name: &str) -> Option<String> {
        let value = self.0.header(name).filter(|value| value.len() <= MAX_HEADER_LENGTH)?;
        Some(str::from_utf8(&value).ok()?.trim().into())
    }

    fn field(&self, HTTPField { name, parameters }: &HTTPField) -> Option<String> {
        let value = self.header(name)?;
        match &parameters.0[..] {
            [] => Some(value),
            [HTTPFieldParameters::Key(key)] => {
                match sfv::Parser::new(&value).parse_dictionary().ok()?.get(key.as_str())? {
                    ListEntry::Item(member) => Some(member.serialize_value()),
                    ListEntry::InnerList(_) => None,
                }
            }
            _ => None,
        }
    }

    fn derived(&self, component: &DerivedComponent) -> Option<String> {
        let host = self.header("host")?.to_ascii_lowercase();
        let authority = host.trim_end_matches(":443");
        let path = encoded_path(self.0);
        let query = String::from_utf8(self.0.query().into()).ok()?;
        let target = if query.is_empty() { path.clone() } else { format!("{path}?{query}") };
        Some(match component {
            DerivedComponent::Authority { .. } => authority.into(),
            DerivedComponent::Method { .. } => self.0.method().into(),
            DerivedComponent::Scheme { .. } => "https".into(),
            DerivedComponent::Path { .. } => path,
            DerivedComponent::Query { .. } => format!("?{query}"),
            DerivedComponent::RequestTarget { .. } => target,
            DerivedComponent::TargetUri { .. } => format!("https://{authority}{target}"),
            _ => return None,
        })
    }
}

impl<R: Request> SignedMessage for Message<'_, R> {
    fn lookup_component(&self, component: &CoveredComponent) -> Vec<String> {
        Vec::from_iter(match component {
            CoveredComponent::HTTP(field) => self.field(field),
            CoveredComponent::Derived(derived) => self.derived(derived),
        })
    }
}
