//! Each call of the API: its fields, and its answer.

use std::collections::BTreeMap;

use http::request::Parts;
use serde::Serialize;
use serde_json::{Value, json};
use weirlock::door::{DEFAULT_LEASE, Order};
use weirlock_core::MAX_AMOUNT;
use weirlock_core::text::quoted;

use super::Api;
use crate::form::{Form, Refusal, parameter};
use crate::reply::{FullResponse, content};

const CHARGE: &[&str] =
    &["meter", "subject", "cost", "tier", "groups", "labels", "id", "billing_anchor", "force"];
const HOLD: &[&str] =
    &["meter", "subject", "cost", "tier", "groups", "labels", "id", "billing_anchor", "lease"];

impl Api {
    pub(super) async fn charge(&self, body: &[u8]) -> Result<FullResponse, Refusal> {
        let form = Form::read(body, CHARGE)?;
        let is_forced = match form.get("force") {
            Some(given) => {
                given.as_bool().ok_or_else(|| Refusal::wrong("force is true or false"))?
            }
            None => false,
        };
        Ok(answer(&order(&form)?.charge(&self.shield, cost(&form)?, is_forced).await?))
    }

    pub(super) async fn hold(&self, body: &[u8]) -> Result<FullResponse, Refusal> {
        let form = Form::read(body, HOLD)?;
        let lease = form.duration("lease")?.unwrap_or(DEFAULT_LEASE);
        Ok(answer(&self.holds.hold(order(&form)?, cost(&form)?, lease).await?))
    }

    pub(super) async fn settle(&self, body: &[u8]) -> Result<FullResponse, Refusal> {
        let form = Form::read(body, &["id", "total"])?;
        let id = form.id("id")?.ok_or_else(|| Refusal::wrong("give the id of a hold"))?;
        let total = form.number("total")?;
        if total > MAX_AMOUNT {
            return Err(Refusal::wrong(format!("a total is {MAX_AMOUNT} at most")));
        } else if !self.holds.settle(&id, total).await? {
            return Err(Refusal(404, format!("no hold has the id {}", quoted(&id))));
        }
        Ok(answer(&json!({ "id": id })))
    }

    pub(super) async fn usage(&self, request: &Parts) -> Result<FullResponse, Refusal> {
        let subject =
            parameter(request, "subject").ok_or_else(|| Refusal::wrong("give a subject"))?;
        let limits = Order { subject, ..Order::default() }.usage(&self.shield).await?;
        Ok(answer(&json!({ "limits": limits })))
    }
}

fn order(form: &Form) -> Result<Order, Refusal> {
    Ok(Order {
        meter: form.required_text("meter")?.into(),
        subject: form.required_text("subject")?.into(),
        tier: form.text("tier")?.map(String::from),
        groups: names(form, "groups")?,
        billing_anchor: form.id("billing_anchor")?,
        labels: names(form, "labels")?,
        id: form.id("id")?.filter(|id| !id.is_empty()),
        ..Order::default()
    })
}

fn cost(form: &Form) -> Result<u64, Refusal> {
    if form.has("cost") { form.number("cost") } else { Ok(1) }
}

/// A field such as `{"org": "acme"}`.
fn names(form: &Form, field: &str) -> Result<BTreeMap<String, String>, Refusal> {
    let wrong =
        || Refusal::wrong(format!("{field} is an object, whose values are texts or numbers"));
    let Some(given) = form.get(field) else { return Ok(BTreeMap::new()) };
    let entry = |(name, value): (&String, &Value)| match value {
        Value::String(text) => Ok((name.clone(), text.clone())),
        Value::Number(number) => Ok((name.clone(), number.to_string())),
        _ => Err(wrong()),
    };
    let entries = given.as_object().ok_or_else(wrong)?.iter();
    entries.filter(|(_, value)| !value.is_null()).map(entry).collect()
}

fn answer(body: &impl Serialize) -> FullResponse {
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, body).expect("it has only texts and numbers");
    content("application/json", bytes)
}
