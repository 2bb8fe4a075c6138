//! Makes one measurement, and prints it as JSON. Each runs in a process of its own, so that it has
//! the memory to itself.
//!
//! ```text
//! engine check weirlock|governor KEYS THREADS
//! engine growth rules|clients|bans COUNT
//! engine redis weirlock|script URL KEYS IN_FLIGHT
//! ```

mod check;
mod growth;
mod saturation;

use std::time::Instant;

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let number = |word: &str| word.parse().expect("a number");
    let result = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["check", whose, keys, threads] => check::measure(whose, number(keys), number(threads)),
        ["growth", of, count] => growth::measure(of, number(count)),
        ["redis", whose, url, keys, in_flight] => {
            saturation::run(whose, url, number(keys), number(in_flight))
        }
        _ => panic!("see the top of main.rs for the arguments"),
    };
    println!("{result}");
}

/// The nanoseconds for each of the `count` things that `work` does, in the best of five rounds.
fn best_nanos(count: usize, mut work: impl FnMut()) -> f64 {
    let round = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_nanos() as f64 / count as f64
    };
    (0..5).map(round).fold(f64::MAX, f64::min)
}

/// The `turn`th of all numbers below `count`, in an order that no prefetcher follows.
fn scattered(turn: usize, count: usize) -> usize {
    turn * 611_953 % count
}
