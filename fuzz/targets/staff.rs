//! See [`weirlock_fuzz::staff`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::staff(input));
