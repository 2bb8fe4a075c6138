//! See [`weirlock_fuzz::policies`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::policies(input));
