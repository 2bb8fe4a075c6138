//! See [`weirlock_fuzz::limits`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::limits(input));
