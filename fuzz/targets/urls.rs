//! See [`weirlock_fuzz::urls`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::urls(input));
