//! Mapped memory, seen as atomic words.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

#[derive(Debug)]
pub(crate) struct Memory(MmapRaw);

impl Memory {
    /// Zeroed memory. A forked child gets a copy of its own.
    pub(crate) fn private(size: usize) -> io::Result<Self> {
        let memory = MmapOptions::new().len(size).map_anon()?;
        // In a large table, finding a slot's page costs as much as reading it.
        #[cfg(target_os = "linux")]
        if size > 32 << 20 {
            let _ = memory.advise(memmap2::Advice::HugePage);
        }
        Ok(Self(memory.into()))
    }

    /// The first `size` bytes of `file`, which must be at least that long.
    pub(crate) fn shared(file: &File, size: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(size).map_raw(file)?))
    }

    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable, this long, and lives as long as `self`.
        // Every bit pattern is a valid `AtomicU64`, and atomics may change under a shared
        // reference, whether by another thread or by another process.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len() / 8) }
    }
}

/// Asks the processor for the cache line that holds `word`, and doesn't wait for it.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch(word: &AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it is only a hint.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(word.as_ptr().cast());
    }
}
