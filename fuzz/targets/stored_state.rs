//! See [`weirlock_fuzz::stored_state`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::stored_state(input));
