//! The keys of `[callers.jwt]`.

use std::sync::Arc;

use jsonwebtoken::Algorithm;

use super::error::SettingError;
use super::fields::Fields;
use super::setting::{Setting, Value};
use super::url::{check, is_url};
use super::{Load, keys};
use crate::request::credentials::{Claims, Jwt, SigningKeys, algorithm};
use crate::text::{Mistake, decode, json};

/// A verifier, beside the header that holds its tokens.
type Verifier = (String, Arc<Jwt>);

/// The verifier, and the URL of its keys if they have one.
pub(super) fn jwt(
    setting: &Setting,
    tiers: &[String],
    load: Load<'_>,
) -> Result<(Verifier, Option<String>), SettingError> {
    let fields = Fields::of(setting, keys::JWT)?;
    let accepted = |key| match fields.get(key) {
        Some(Setting { value: Value::Flag(false), .. }) => Ok(Vec::new()),
        Some(list) if !list.items().is_empty() => {
            list.items().iter().map(|item| item.text().map_err(|error| error.under(key))).collect()
        }
        _ => Err(setting.error(format!("give its {key:?}, or false if tokens have none"))),
    };
    let claims = Claims {
        issuer: accepted("issuer")?,
        audience: accepted("audience")?,
        audience_claim: fields.value("audience_claim", Setting::text)?,
        id_claim: fields.value("id_claim", Setting::text)?,
        tier_claim: fields.value("tier_claim", Setting::text)?,
        billing_anchor_claim: fields.read("billing_anchor_claim", Setting::text)?,
        group_claims: fields
            .read("group_claims", |s| s.by_name(Setting::text))?
            .unwrap_or_default(),
        tiers: tiers.into(),
    };
    let listed = fields.required(setting, "algorithms")?.listed();
    let algorithms = listed.iter();
    let algorithms: Vec<_> =
        algorithms.map(|item| item.read("a name", algorithm)).collect::<Result<_, _>>()?;
    let (keys, url) = match ["file", "url", "secret"].map(|key| fields.get(key)) {
        [Some(file), None, None] => published_keys(file, &algorithms, load)?,
        [None, Some(url), None] => {
            url.url().and_then(|_| published_keys(url, &algorithms, load))?
        }
        [None, None, Some(secret)] => {
            let keys = SigningKeys::of_secret(secret.secret()?.as_bytes(), &algorithms);
            (Some(keys.map_err(|mistake| secret.error(mistake.message))?), None)
        }
        _ => return Err(setting.error(r#"give its keys in one way: "file", "url" or "secret""#)),
    };
    let jwt = Jwt::new(keys.unwrap_or_default(), algorithms, claims, url.is_some());
    Ok(((fields.value("header", Setting::header_name)?, Arc::new(jwt)), url))
}

/// The keys in the file at `place`, and their URL. An issuer's `openid-configuration` names that URL.
fn published_keys(
    place: &Setting,
    algorithms: &[Algorithm],
    load: Load<'_>,
) -> Result<(Option<SigningKeys>, Option<String>), SettingError> {
    let mut url = Some(place.text()?).filter(|name| is_url(name));
    let keys = place.file(load, |file| {
        let document = json(&decode(file)).unwrap_or_default();
        let Some(named) = document["jwks_uri"].as_str() else {
            return SigningKeys::parse(file, algorithms);
        };
        let file = load(url.insert(check(named)?)).map_err(Mistake::new)?;
        if file.is_empty() {
            Ok(SigningKeys::default())
        } else {
            SigningKeys::parse(&file, algorithms)
        }
    })?;
    Ok((keys, url))
}
