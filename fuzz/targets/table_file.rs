//! See [`weirlock_fuzz::table_file`].
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| weirlock_fuzz::table_file(input));
