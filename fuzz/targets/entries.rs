//! See [`weirlock_fuzz::entries`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::entries(input));
