//! The keys that may sign a token.

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde_json::Value;

use crate::text::{Mistake, decode, json, legible, quoted};

const SHORTEST_SECRET: usize = 32;
const MAX_KEYS: usize = 32;

/// The keys, each with its id (`kid`) if it has one.
#[derive(Default)]
pub(crate) struct SigningKeys(pub(super) Vec<(Option<String>, DecodingKey)>);

pub(crate) fn algorithm(name: &str) -> Result<Algorithm, Mistake> {
    let name = name.trim();
    let usual =
        if name.eq_ignore_ascii_case("eddsa") { "EdDSA" } else { &name.to_ascii_uppercase() };
    let known = r#"such as "RS256", "ES256", "EdDSA" or "HS256""#;
    usual.parse().map_err(|_| Mistake::new(format!("{} is no algorithm, {known}", quoted(name))))
}

impl SigningKeys {
    /// `file` is a JWK set, PEM public keys, PEM certificates by id or, for the HMAC algorithms, the secret.
    pub(crate) fn parse(file: &[u8], algorithms: &[Algorithm]) -> Result<Self, Mistake> {
        let text = decode(file);
        let text = text.trim();
        let mut keys = if legible(text).is_err() {
            return Self::of_secret(file, algorithms);
        } else if text.starts_with('{') {
            let document = json(text)?;
            // The issuer has withdrawn every key.
            if document["keys"].as_array().is_some_and(Vec::is_empty) {
                return Ok(Self::default());
            }
            let mut keys = from_jwks(&document)?;
            keys.extend(from_named_pems(&document));
            keys
        } else if text.contains("PRIVATE KEY-----") {
            return Err(Mistake::new("this is a private key: give the public one"));
        } else if text.contains("-----BEGIN") {
            from_pem(text)
        } else if text.contains('\n') || text.starts_with('<') {
            // This may be an error page that was saved by mistake. Never use it as a secret.
            return Err(no_keys());
        } else {
            return Self::of_secret(text.as_bytes(), algorithms);
        };
        keys.retain(|(_, key)| algorithms.iter().any(|each| each.family() == key.family()));
        if !(1..=MAX_KEYS).contains(&keys.len()) {
            let message = format!("it must hold 1 to {MAX_KEYS} keys for the listed algorithms");
            return Err(Mistake::new(message));
        }
        Ok(Self(keys))
    }

    pub(crate) fn of_secret(secret: &[u8], algorithms: &[Algorithm]) -> Result<Self, Mistake> {
        let is_hmac = |algorithm: &Algorithm| algorithm.family() == AlgorithmFamily::Hmac;
        if secret.len() < SHORTEST_SECRET || !algorithms.iter().all(is_hmac) {
            return Err(no_keys());
        }
        Ok(Self(DecodingKey::from_secret(secret).map(|key| (None, key)).into_iter().collect()))
    }
}

fn no_keys() -> Mistake {
    Mistake::new(format!(
        "give a JWK set, PEM public keys or, for HMAC alone, a secret of {SHORTEST_SECRET} bytes \
        or more on one line: `openssl rand -hex 64` makes one"
    ))
}

/// Sets also hold keys for encryption, and kinds that we don't know, which are left out.
fn from_jwks(set: &Value) -> Result<Vec<(Option<String>, DecodingKey)>, Mistake> {
    let keys = set["keys"].as_array().map_or(std::slice::from_ref(set), Vec::as_slice);
    // In base64, four digits hold three bytes.
    let bytes = |key: &Value| Some(key["k"].as_str()?.trim_end_matches('=').len() * 3 / 4);
    if keys.iter().filter_map(bytes).any(|bytes| bytes < SHORTEST_SECRET) {
        return Err(Mistake::new(format!(
            "a symmetric key must have {SHORTEST_SECRET} bytes or more"
        )));
    }
    let key = |key: &Value| {
        let jwk: Jwk = serde_json::from_value(key.clone()).ok()?;
        Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok()?))
    };
    Ok(keys.iter().filter(|key| key["use"] != "enc").filter_map(key).collect())
}

/// Firebase publishes a certificate under each key's id.
fn from_named_pems(document: &Value) -> impl Iterator<Item = (Option<String>, DecodingKey)> {
    let named = |(id, pem): (&String, &Value)| {
        let (_, key) = from_pem(pem.as_str()?).pop()?;
        Some((Some(id.clone()), key))
    };
    document.as_object().into_iter().flatten().filter_map(named)
}

fn from_pem(text: &str) -> Vec<(Option<String>, DecodingKey)> {
    let key = |rest: &str| {
        let lines: Vec<_> =
            rest.trim_end().lines().filter(|line| !line.trim().is_empty()).collect();
        let block = format!("-----BEGIN{}", lines.join("\n"));
        let readers =
            [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        readers.into_iter().find_map(|read| read(block.as_bytes()).ok())
    };
    text.split("-----BEGIN").skip(1).filter_map(key).map(|key| (None, key)).collect()
}
