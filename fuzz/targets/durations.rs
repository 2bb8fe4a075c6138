//! See [`weirlock_fuzz::durations`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::durations(input));
