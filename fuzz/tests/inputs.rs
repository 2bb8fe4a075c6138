//! Each target's seeds, and every input that has ever broken it.

use std::fs;
use std::path::Path;

fn replay(name: &str, target: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        println!("{}", file.display());
        target(&fs::read(file).unwrap());
    }
}

macro_rules! replayed {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            replay(stringify!($name), weirlock_fuzz::$name);
        }
    )*};
}

replayed!(
    limits,
    durations,
    subjects,
    policies,
    staff,
    entries,
    urls,
    forwarding,
    paths,
    log_lines,
    passes,
    headers,
    claims,
    stored_state,
    table_file
);
