//! See [`weirlock_fuzz::forwarding`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::forwarding(input));
