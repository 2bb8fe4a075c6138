//! See [`weirlock_fuzz::subjects`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::subjects(input));
