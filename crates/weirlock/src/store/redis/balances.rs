//! Writing the ledger's balances to Redis.

use std::collections::HashMap;
use std::sync::LazyLock;

use redis::cmd;
use weirlock_core::Balance;
use weirlock_core::plan::constants;
use weirlock_core::plan::packed::{pack_balance, read_balance};
use weirlock_core::time::Millis;

use super::control::RedisControl;
use super::keys::{Part, Tag};
use crate::control::BalanceKey;
use crate::fault::Fault;

/// Redis serves nobody else while a script runs.
const BALANCES_AT_ONCE: usize = 200;

static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let numbers = [constants::TIME, constants::BALANCE].map(constants::declare).concat();
    numbers + include_str!("lua/balance.lua") + include_str!("lua/restore_balances.lua")
});

impl RedisControl {
    pub(super) fn restore_balances(
        &mut self,
        balances: &[(BalanceKey, Balance)],
        now: Millis,
    ) -> Result<Vec<Balance>, Fault> {
        let mut by_tag = HashMap::<Tag, Vec<usize>>::new();
        for (index, ((subject, _), _)) in balances.iter().enumerate() {
            let tag = if self.connector.has_slots() { Tag::of(subject) } else { Tag::HOME };
            by_tag.entry(tag).or_default().push(index);
        }
        let mut found = vec![Balance::default(); balances.len()];
        for (tag, indexes) in by_tag {
            for indexes in indexes.chunks(BALANCES_AT_ONCE) {
                let mut script = cmd("EVAL");
                script.arg(&*SCRIPT).arg(indexes.len());
                for ((subject, id), _) in indexes.iter().map(|&index| &balances[index]) {
                    script.arg(self.connector.keys.of(subject, Part::Counter(*id)));
                }
                script.arg(now);
                for (_, balance) in indexes.iter().map(|&index| &balances[index]) {
                    script.arg(pack_balance(balance));
                }
                let values: Vec<Vec<u8>> = self.query(tag, &script)?;
                for (&index, value) in indexes.iter().zip(values) {
                    found[index] = read_balance(&value);
                }
            }
        }
        Ok(found)
    }
}
