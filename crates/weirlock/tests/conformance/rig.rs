//! Real Redis servers, from the rig that the Python tests use.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

/// The URL of new servers of this `kind`, which last as long as this process does.
#[expect(clippy::zombie_processes, reason = "it ends when this process does, not before")]
pub(crate) fn start(kind: &str) -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut rig = Command::new(root.join(".venv/bin/python"))
        .args(["-m", "rigs.redis", kind])
        .current_dir(root.join("tests"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("the rig needs .venv, which `make test` sets up");
    std::mem::forget(rig.stdin.take());
    let url = BufReader::new(rig.stdout.take().unwrap()).lines().next();
    url.expect("the rig failed to start Redis").unwrap()
}

/// Keeps tests on one server apart.
pub(crate) fn fresh_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

#[allow(dead_code, reason = "the property tests share this file")]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(30);
    while !condition() {
        assert!(std::time::Instant::now() < deadline, "still waiting");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
