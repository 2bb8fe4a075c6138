//! See [`weirlock_fuzz::log_lines`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::log_lines(input));
