//! The numbers that the Redis script shares with this crate, under their names in Lua.

use super::{balance, holds};
use crate::abuse::{ban, risk};
use crate::limit::MAX_WAIT;
use crate::limit::algorithm::sliding_window;
use crate::time::{DAY, SECOND};

/// Each name, with one number or a list of them.
pub type Constants = &'static [(&'static str, &'static [u64])];

/// For every script.
pub const TIME: Constants = &[("SECOND", &[SECOND]), ("DAY", &[DAY]), ("MAX_WAIT", &[MAX_WAIT])];

/// For `sliding_window.lua`.
pub const SLIDING_WINDOW: Constants = &[("PARTS", &[sliding_window::PARTS])];

/// For `holds.lua`.
pub const HOLDS: Constants = &[
    ("HOLD_EPOCH", &[holds::HOLD_EPOCH]),
    ("MAX_PAUSE", &[holds::MAX_PAUSE]),
    ("MAX_HELD", &[holds::MAX_HELD]),
];

/// For `balance.lua`, and the scripts that build on it.
pub const BALANCE: Constants =
    &[("MAX_LOTS", &[balance::MAX_LOTS as u64]), ("MAX_BALANCE_AGE", &[balance::MAX_BALANCE_AGE])];

/// For `strikes.lua`.
pub const STRIKES: Constants = &[
    ("GRACE", &[ban::GRACE]),
    ("SHORT_GRACE", &[ban::SHORT_GRACE]),
    ("FREE_REFUSALS", &[ban::FREE_REFUSALS]),
    ("MANY_REFUSALS", &[ban::MANY_REFUSALS]),
    ("MAX_COUNT", &[ban::MAX_COUNT]),
];

/// For `risk.lua`.
pub const RISK: Constants = &[
    ("POINT", &[risk::POINT as u64]),
    ("MAX_SCORE", &[risk::MAX_SCORE as u64]),
    ("HALVING_POINTS", &[risk::HALVING_POINTS]),
    ("HALF_LIVES", &risk::HALF_LIVES),
    ("MAX_UNITS", &risk::MAX_UNITS),
    ("MAX_SEEN", &[risk::MAX_SEEN as u64]),
    ("SHORTEST_LIFE", &[risk::SHORTEST_LIFE]),
];

/// Lua's declarations of these `constants`.
pub fn declare(constants: Constants) -> String {
    let declare = |&(name, numbers): &(&str, &[u64])| match numbers {
        [number] => format!("local {name} = {number}\n"),
        list => format!("local {name} = {{ {} }}\n", format!("{list:?}").trim_matches(['[', ']'])),
    };
    constants.iter().map(declare).collect()
}
