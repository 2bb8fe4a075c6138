//! Checking a JWT's claims, and reading the caller from them.

use std::ops::Range;

use serde_json::Value;

use super::finding::caller;
use crate::Caller;
use crate::text::quoted;
use crate::time::{Millis, SECOND};

/// The issuer's clock may be ahead.
const LEEWAY: Millis = 30 * SECOND;

#[derive(Debug)]
pub(crate) struct Claims {
    /// The accepted issuers. Here and in `audience`, an empty list accepts any token.
    pub(crate) issuer: Vec<String>,
    pub(crate) audience: Vec<String>,
    pub(crate) audience_claim: String,
    pub(crate) id_claim: String,
    pub(crate) tier_claim: String,
    pub(crate) billing_anchor_claim: Option<String>,
    /// Each kind of group, with its claim.
    pub(crate) group_claims: Vec<(String, String)>,
    /// The tiers that the policy's rules have.
    pub(crate) tiers: Vec<String>,
}

impl Claims {
    /// The caller and the time in which the token is valid, or a warning that says why it is
    /// refused.
    pub(super) fn read(&self, token: &Value) -> Result<(Caller, Range<Millis>), String> {
        let warning = |claim: &str, fault: &str| {
            format!("a well-signed token counts as anonymous: its claim {} {fault}", quoted(claim))
        };
        let position = |claim, known: &[String], key: &str| {
            let found = known.iter().position(|name| texts(token, claim).any(|text| text == name));
            let fault = || warning(claim, &format!("is missing, or is not the policy's {key}"));
            found.or(known.is_empty().then_some(0)).ok_or_else(fault)
        };
        let issuer = position("iss", &self.issuer, "issuer")?;
        position(&self.audience_claim, &self.audience, "audience")?;
        // Supabase and Firebase give such a token to anyone who asks.
        if token["is_anonymous"] == true {
            return Err(warning("is_anonymous", "is true"));
        } else if token["firebase"]["sign_in_provider"] == "anonymous" {
            return Err(warning("firebase.sign_in_provider", "is anonymous"));
        }
        let moment = |name| token[name].as_f64().map(|seconds| (seconds * 1000.0) as Millis);
        let end = moment("exp").ok_or_else(|| warning("exp", "is missing"))?;
        let id = match claim(token, &self.id_claim) {
            Value::String(id) if !id.trim().is_empty() => id.clone(),
            Value::Number(id) => id.to_string(),
            _ => return Err(warning(&self.id_claim, "holds no id")),
        };
        let caller = caller(&self.qualified(id, issuer), self.tier(token));
        let mut caller = self.group_claims.iter().fold(caller, |caller, (kind, name)| {
            let number = claim(token, name).as_number().map(ToString::to_string);
            let group = number.or_else(|| texts(token, name).next().map(String::from));
            let group = group.filter(|group| !group.trim().is_empty());
            group.into_iter().fold(caller, |caller, group| {
                caller.with_group(kind, &self.qualified(group, issuer))
            })
        });
        caller.anchor = match self.billing_anchor_claim.as_ref().map(|name| claim(token, name)) {
            None | Some(Value::Null) => None,
            Some(Value::String(text)) => Some(text.parse()),
            Some(other) => Some(other.to_string().parse()),
        };
        Ok((caller, moment("nbf").unwrap_or(0).saturating_sub(LEEWAY)..end))
    }

    /// Whether `token` names one of the issuers.
    pub(super) fn has_issuer_of(&self, token: &Value) -> bool {
        texts(token, "iss").any(|name| self.issuer.iter().any(|known| known == name))
    }

    /// The first tier in the claim that the policy has, or else the first, which a limit in code may
    /// have. A text may be a list, such as OAuth's `read pro`, or Clerk's `u:free,o:pro` for a user
    /// and their organisation.
    fn tier<'a>(&self, token: &'a Value) -> Option<&'a str> {
        let whole = || texts(token, &self.tier_claim);
        let words = || whole().flat_map(|text| text.split([' ', ',']));
        let plans = |of: &'static str| words().filter_map(move |word| word.strip_prefix(of));
        let of_clerk = || plans("o:").chain(plans("u:"));
        let is_known =
            |tier: &&str| self.tiers.iter().any(|known| known.eq_ignore_ascii_case(tier));
        let known = whole().chain(words()).chain(of_clerk()).find(is_known);
        known.or_else(|| of_clerk().chain(whole()).next())
    }

    /// Prefixes `id` with its issuer, as ids are unique only within one. The first issuer's ids get
    /// no prefix, so adding a second issuer keeps their counts, unless an id already looks
    /// prefixed.
    fn qualified(&self, id: String, issuer: usize) -> String {
        let poses_as =
            |other: &String| id.strip_prefix(other).is_some_and(|rest| rest.starts_with('|'));
        if issuer > 0 || self.issuer.len() > 1 && self.issuer.iter().any(poses_as) {
            return format!("{}|{id}", self.issuer[issuer]);
        }
        id
    }
}

/// Looks up `name` as one key, as Auth0's claim names have dots, and then as a dotted path.
fn claim<'a>(token: &'a Value, name: &str) -> &'a Value {
    token.get(name).unwrap_or_else(|| name.split('.').fold(token, |object, part| &object[part]))
}

/// The claim's text, or the texts in its list.
fn texts<'a>(token: &'a Value, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let claim = claim(token, name);
    claim
        .as_array()
        .map_or(std::slice::from_ref(claim), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
}
