//! A request's JSON object or query, read field by field, with errors that name the field.

use std::collections::BTreeMap;
use std::time::Duration;

use http::request::Parts;
use serde_json::Value;
use weirlock::Error;
use weirlock_core::text::unknown;
use weirlock_core::time::parse_duration;

/// Why a call is not carried out: a status, and the reason in words.
pub(crate) struct Refusal(pub(crate) u16, pub(crate) String);

impl Refusal {
    pub(crate) fn wrong(why: impl Into<String>) -> Self {
        Self(400, why.into())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Argument(why) => Self(400, why),
            Error::Policy(why) => Self(400, why.to_string()),
            error => Self(503, error.to_string()),
        }
    }
}

pub(crate) struct Form(BTreeMap<String, Value>);

impl Form {
    /// It refuses other `fields`. Otherwise a misspelt `duration` would make a ban without end.
    pub(crate) fn read(body: &[u8], fields: &[&str]) -> Result<Self, Refusal> {
        let form: BTreeMap<String, Value> = serde_json::from_slice(body)
            .map_err(|error| Refusal::wrong(format!("the body is no JSON object: {error}")))?;
        match form.keys().find(|key| !fields.contains(&key.as_str())) {
            Some(key) => Err(Refusal::wrong(unknown("field", key, fields))),
            None => Ok(Self(form)),
        }
    }

    /// Whether the field is there, even as `null`.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let wrong = || Refusal::wrong(format!("{name} is text"));
        self.get(name).map(|value| value.as_str().ok_or_else(wrong)).transpose()
    }

    pub(crate) fn required_text(&self, name: &str) -> Result<&str, Refusal> {
        self.text(name)?.ok_or_else(|| Refusal::wrong(format!("give a {name}")))
    }

    /// An id, which may be text or a whole number.
    pub(crate) fn id(&self, name: &str) -> Result<Option<String>, Refusal> {
        match self.get(name).and_then(Value::as_u64) {
            Some(number) => Ok(Some(number.to_string())),
            None => Ok(self.text(name)?.map(String::from)),
        }
    }

    pub(crate) fn number(&self, name: &str) -> Result<u64, Refusal> {
        let number = self.get(name).and_then(Value::as_u64);
        number.ok_or_else(|| Refusal::wrong(format!("give {name} as a whole number, 0 or more")))
    }

    pub(crate) fn duration(&self, name: &str) -> Result<Option<Duration>, Refusal> {
        match self.text(name)?.map(str::trim) {
            None | Some("") => Ok(None),
            Some(text) => {
                Ok(Some(Duration::from_millis(parse_duration(text).map_err(Error::from)?)))
            }
        }
    }
}

pub(crate) fn parameter(request: &Parts, name: &str) -> Option<String> {
    let mut query = form_urlencoded::parse(request.uri.query()?.as_bytes());
    query.find(|(key, _)| key == name).map(|(_, value)| value.into())
}
