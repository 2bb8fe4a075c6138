//! A check in one process, beside governor's.

use std::num::NonZeroU32;

use governor::{Quota, RateLimiter};
use serde_json::{Value, json};
use weirlock::Shield;

use crate::{best_nanos, scattered};

const CHECKS: usize = 1_000_000;
/// Each keeps every key for the whole run, and refuses none.
const BURST: u32 = 10_000_000;

pub(crate) fn measure(whose: &str, keys: usize, threads: usize) -> Value {
    let keys: Vec<_> = (0..keys).map(|number| format!("user:{number}")).collect();
    let before = resident_bytes();
    let (nanos, bytes) = if whose == "governor" {
        let quota = Quota::per_minute(NonZeroU32::MIN).allow_burst(NonZeroU32::new(BURST).unwrap());
        let limiter = RateLimiter::keyed(quota);
        (time(&keys, threads, |key| limiter.check_key(key).is_ok()), resident_bytes() - before)
    } else {
        let shield =
            Shield::builder().policy("store = 'memory://'\ntable_size = '80MB'").build().unwrap();
        let limit = format!("1/minute burst {}", BURST);
        let nanos =
            time(&keys, threads, |key| shield.check(&limit, key).blocking().unwrap().is_allowed());
        assert!(shield.metrics().contains("evictions_total 0\n"), "the table dropped keys");
        (nanos, resident_bytes() - before)
    };
    json!({ "nanos": nanos, "bytes_per_key": bytes / keys.len() })
}

/// Wall time for each check, with `threads` sharing the work.
fn time(keys: &[String], threads: usize, check: impl Fn(&String) -> bool + Sync) -> f64 {
    assert!(keys.iter().all(&check));
    let share = |thread| {
        for turn in (thread..CHECKS).step_by(threads) {
            assert!(check(&keys[scattered(turn, keys.len())]));
        }
    };
    best_nanos(CHECKS, || {
        std::thread::scope(|scope| {
            (0..threads).for_each(|thread| drop(scope.spawn(move || share(thread))))
        });
    })
}

fn resident_bytes() -> usize {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096
}
