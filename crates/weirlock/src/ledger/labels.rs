//! A charge's labels, as the ledger keeps them. A client may choose them, so their size and their
//! number are bounded.

use std::collections::{BTreeMap, BTreeSet};

pub(super) type Labels = BTreeMap<String, String>;

const MAX_LABELS: usize = 8;
const MAX_BYTES: usize = 100;
/// In one period, a subject gets this many sets of labels as they come. Then each new value reads
/// [`OTHER`], and from [`MAX_SETS`] on, every label of a new set does.
const FREE_SETS: usize = 200;
const MAX_SETS: usize = 400;
const OTHER: &str = "(other)";
/// Stands for every label's name.
const ANY: &str = "*";

pub(super) fn shortened(labels: &[(String, String)]) -> Labels {
    let short = |text: &str| {
        let text = text.replace(char::is_control, " ");
        text[..text.floor_char_boundary(MAX_BYTES)].to_owned()
    };
    let all: Labels = labels.iter().map(|(name, value)| (short(name), short(value))).collect();
    all.into_iter().take(MAX_LABELS).collect()
}

pub(super) fn all_other() -> Labels {
    Labels::from([(ANY.into(), OTHER.into())])
}

/// What to record for these `labels`, for a subject that has the `known` sets in this period.
pub(super) fn bounded(labels: &Labels, known: &BTreeSet<Labels>) -> Labels {
    if known.len() < FREE_SETS || known.contains(labels) {
        return labels.clone();
    }
    let mut coarser = labels.clone();
    for (name, value) in &mut coarser {
        if known.iter().all(|set| set.get(name) != Some(value)) {
            *value = OTHER.into();
        }
    }
    if known.len() < MAX_SETS || known.contains(&coarser) { coarser } else { all_other() }
}

pub(super) fn encode(labels: &Labels) -> String {
    serde_json::to_string(labels).expect("texts can be serialised")
}

pub(super) fn decode(json: &str) -> Labels {
    serde_json::from_str(json).unwrap_or_default()
}

/// The value of the label `name` in a recorded set.
pub(super) fn value_in(json: &str, name: &str) -> Option<String> {
    let mut labels = decode(json);
    labels.remove(name).or_else(|| labels.remove(ANY))
}
