//! The policy's lists of addresses, in a file beside a table that is the store. They can be far larger
//! than anything in the table. The file's first line is their id.

use std::io;
use std::path::{Path, PathBuf};

use weirlock_core::Policy;

use crate::files;

const MAX_MEGABYTES: usize = 256;

pub(super) fn save(table: &Path, policy: &Policy) -> io::Result<()> {
    let id = policy.lists_id();
    if id == 0 || read(table, id).is_some() {
        return Ok(());
    }
    files::replace_privately(&beside(table), format!("{id}\n{}", policy.encode_lists()).as_bytes())
}

pub(crate) fn read(table: &Path, id: u64) -> Option<String> {
    let text = String::from_utf8(files::read(&beside(table), MAX_MEGABYTES).ok()?).ok()?;
    text.strip_prefix(&format!("{id}\n")).map(String::from)
}

fn beside(table: &Path) -> PathBuf {
    table.with_added_extension("lists")
}
