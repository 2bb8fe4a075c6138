//! A rule's `by`: whose count a request is charged to.

use std::fmt;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::attribute::{Attribute, Family};
use super::facts::Facts;
use super::template::Template;
use crate::request::subject::escape_value;
use crate::{Request, Subject};

/// A request such as `?id=1&id=2` is charged under each value, up to this many keys.
const MAX_KEYS: usize = 16;

pub(crate) type Payers = SmallVec<[Payer; 1]>;
type Text = SmallVec<[u8; 64]>;

/// A subject that a rule charges.
pub(crate) struct Payer {
    pub(crate) subject: Subject,
    /// If `subject` is a digest, its plain text.
    pub(crate) plain: Option<Arc<Subject>>,
}

impl From<Subject> for Payer {
    fn from(subject: Subject) -> Self {
        Self { subject, plain: None }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Key {
    #[default]
    Caller,
    Parts(Vec<Attribute>),
    /// A key that the app's code has computed for this request.
    Given(Subject),
}

impl Key {
    pub(crate) fn of(parts: Vec<Attribute>) -> Self {
        if parts == [Attribute::Caller] { Self::Caller } else { Self::Parts(parts) }
    }

    pub(crate) fn parts(&self) -> &[Attribute] {
        match self {
            Self::Caller => &[Attribute::Caller],
            Self::Parts(parts) => parts,
            Self::Given(_) => &[],
        }
    }

    /// Whether only the sender, or those at its address, can use up the count.
    pub(crate) fn is_the_senders(&self) -> bool {
        self.parts().iter().any(Attribute::names_the_sender)
    }

    /// Whether its subjects are digests.
    pub(crate) fn is_hidden(&self) -> bool {
        self.parts().iter().any(Attribute::may_be_a_credential)
    }

    /// Whether the count is a caller's, or one of their groups'.
    pub(crate) fn is_a_customers(&self) -> bool {
        self.parts().iter().any(Attribute::names_a_customer)
    }

    /// Whom to charge, where `client` stands for the part `caller`. Empty if the key names a kind
    /// of group that the caller isn't in, and `None` if there are more than `MAX_KEYS`.
    #[inline]
    pub(super) fn payers(
        &self,
        client: &Subject,
        routes: &[Template],
        facts: &Facts<'_, impl Request>,
    ) -> Option<Payers> {
        let parts = match self {
            Self::Caller => return Some(smallvec![Payer::from(*client)]),
            Self::Given(subject) => return Some(smallvec![Payer::from(*subject)]),
            Self::Parts(parts) => &parts[..],
        };
        let group = |name| facts.caller.and_then(|caller| caller.group(name));
        if parts
            .iter()
            .filter_map(|part| part.name_in(Family::Group))
            .any(|name| group(name).is_none())
        {
            return Some(Payers::new());
        }
        let subject = match parts {
            [Attribute::Ip] => facts.address,
            [Attribute::Global] => Subject::global(),
            [Attribute::Network] => facts.network(),
            [Attribute::Named(Family::Group, name)] => Subject::group(name, group(name)?),
            _ => return self.composite(routes, &Facts { client: *client, ..*facts }),
        };
        Some(smallvec![subject.into()])
    }

    /// Joins the parts' values, in every combination.
    fn composite(&self, routes: &[Template], facts: &Facts<'_, impl Request>) -> Option<Payers> {
        let mut keys: SmallVec<[Text; 1]> = smallvec![Text::new()];
        let mut may_hold_a_credential = false;
        for part in self.parts() {
            let mut values = values_of(part, routes, facts);
            if !values.is_empty() {
                may_hold_a_credential |= part.may_be_a_credential();
            } else if part.may_be_lacking() && !self.is_the_senders() {
                // With one count for all who lack the value, any of them could shut out the rest.
                if self.parts().len() == 1 {
                    return Some(smallvec![facts.address.into()]);
                }
                values.push(facts.address.as_str().as_bytes().into());
            }
            if values.len() * keys.len() > MAX_KEYS {
                return None;
            }
            let earlier = keys.len();
            for value in values.iter().skip(1) {
                for index in 0..earlier {
                    let mut key = keys[index].clone();
                    append(&mut key, value);
                    keys.push(key);
                }
            }
            for key in &mut keys[..earlier] {
                append(key, values.first().map_or(&[], |value| value));
            }
        }
        let sender = self.parts().iter().position(Attribute::names_the_sender);
        let payer = |key: &Text| {
            let values = str::from_utf8(&key[1..]).expect("it is joined from texts");
            let plain = Subject::composite(values);
            if !may_hold_a_credential {
                return plain.into();
            }
            let sender = sender.and_then(|place| values.split('|').nth(place));
            Payer { subject: plain.hidden(sender), plain: Some(plain.into()) }
        };
        Some(keys.iter().map(payer).collect())
    }
}

/// The request's distinct values for `part`, escaped. An empty one counts as none.
fn values_of(
    part: &Attribute,
    routes: &[Template],
    facts: &Facts<'_, impl Request>,
) -> SmallVec<[Text; 1]> {
    let mut values = SmallVec::<[Text; 1]>::new();
    facts.each_value(part, routes, &mut |value| {
        let value = Text::from_slice(escape_value(value).as_bytes());
        if !value.is_empty() && values.len() <= MAX_KEYS && !values.contains(&value) {
            values.push(value);
        }
    });
    values
}

fn append(key: &mut Text, value: &[u8]) {
    key.push(b'|');
    key.extend_from_slice(value);
}

/// The key as a rule's description shows it, such as `by address`. Empty for the default, `caller`.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            [] | [Attribute::Caller] => Ok(()),
            [Attribute::Ip] => f.write_str("by address"),
            [Attribute::Global] => f.write_str("for everyone together"),
            parts => write!(
                f,
                "by {}",
                parts.iter().map(Attribute::to_string).collect::<Vec<_>>().join(" and ")
            ),
        }
    }
}
