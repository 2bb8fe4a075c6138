//! See [`weirlock_fuzz::paths`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::paths(input));
