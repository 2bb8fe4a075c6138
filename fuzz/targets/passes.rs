//! See [`weirlock_fuzz::passes`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::passes(input));
