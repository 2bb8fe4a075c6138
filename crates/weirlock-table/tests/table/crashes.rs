//! Real processes that are killed or stopped at any point of a decision.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use weirlock_core::Plan;
use weirlock_core::time::SECOND;
use weirlock_table::{Error, Locking, Options, Table};

use crate::{NOW, options, plan};

const TABLE: &str = "WEIRLOCK_TEST_TABLE";

/// At a standing clock, this bucket's expiry follows from its count: a torn slot shows.
fn busy_plan() -> Plan {
    plan("user:1", "1/second burst 1000000000")
}

/// One user, and groups in other stripes, with a count each.
fn shared_plan() -> Plan {
    let subjects = ["user:1", "group:org/a", "group:team/b", "global"];
    subjects.iter().flat_map(|subject| plan(subject, "1000000000/year").charges).collect()
}

/// Another run of the current test, which only makes decisions.
struct Worker(Child);

impl Worker {
    fn start(path: &Path) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
        let mut child = command.env(TABLE, path).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("deciding")));
        Self(child)
    }

    /// If this process is a worker, works and never returns. Otherwise names a new table.
    fn or_table(folder: &Path, locking: Locking, plan: &Plan) -> PathBuf {
        let Some(path) = std::env::var_os(TABLE) else { return folder.join("table") };
        std::fs::remove_dir(folder).unwrap();
        let table = Table::open(path.as_ref(), options(locking)).unwrap();
        println!("deciding");
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(60) {
            (0..1000).for_each(|_| drop(table.decide(&mut plan.clone(), NOW)));
        }
        std::process::exit(1);
    }

    fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn whole_count(table: &Table) -> Result<u64, Error> {
    let usage = table.decide(&mut busy_plan(), NOW)?.usages[0];
    assert!(usage.used == 0 || usage.expires == NOW + usage.used * SECOND, "torn: {usage:?}");
    Ok(usage.used)
}

fn survives_kills(locking: Locking) {
    let folder = tempfile::tempdir().unwrap();
    let path = Worker::or_table(folder.path(), locking, &busy_plan());
    let table = Table::open(&path, options(locking)).unwrap();
    let mut count = 0;
    for round in 0..400 {
        let worker = Worker::start(&path);
        std::thread::sleep(Duration::from_micros(300 + round));
        drop(worker);
        let previous = std::mem::replace(&mut count, whole_count(&table).unwrap());
        assert!(count >= previous);
    }
    assert!(count > 400, "the workers never decided anything");
}

fn charges_all_or_nothing(locking: Locking) {
    let folder = tempfile::tempdir().unwrap();
    let path = Worker::or_table(folder.path(), locking, &shared_plan());
    let table = Table::open(&path, options(locking)).unwrap();
    let mut counts = Vec::new();
    for round in 0..200 {
        let worker = Worker::start(&path);
        std::thread::sleep(Duration::from_micros(300 + round));
        drop(worker);
        let usages = table.decide(&mut shared_plan(), NOW).unwrap().usages;
        counts = usages.iter().map(|usage| usage.used).collect();
        assert!(counts.iter().all(|&count| count == counts[0]), "{counts:?}");
    }
    assert!(counts[0] > 200, "the workers never decided anything");
}

fn survives_a_stop(locking: Locking) {
    let folder = tempfile::tempdir().unwrap();
    let path = Worker::or_table(folder.path(), locking, &busy_plan());
    let table = Table::open(&path, options(locking)).unwrap();
    let worker = Worker::start(&path);
    let caught_holding_the_lock = (0..2000).any(|_| {
        worker.signal(Signal::CONT);
        std::thread::sleep(Duration::from_micros(200));
        worker.signal(Signal::STOP);
        matches!(whole_count(&table), Err(Error::Stuck))
    });
    assert!(caught_holding_the_lock);

    // The lock is neither stolen nor waited for again, and other stripes carry on.
    assert!((0..1000).all(|_| matches!(whole_count(&table), Err(Error::Stuck))));
    let others =
        (2..100).filter(|n| table.decide(&mut plan(&format!("user:{n}"), "1/s"), NOW).is_ok());
    assert!(others.count() > 70);

    let patient = Options { deadline: Duration::from_secs(30), ..options(locking) };
    let patient = Table::open(&path, patient).unwrap();
    worker.signal(Signal::CONT);
    whole_count(&patient).unwrap();
    drop(worker);
    whole_count(&table).unwrap();
}

#[test]
fn a_killed_worker_leaves_every_slot_whole() {
    survives_kills(Locking::default());
}

#[test]
fn a_killed_worker_leaves_every_slot_whole_under_file_locks() {
    survives_kills(Locking::Files);
}

#[test]
fn a_killed_worker_has_charged_the_user_and_the_groups_or_none() {
    charges_all_or_nothing(Locking::default());
}

#[test]
fn a_killed_worker_has_charged_all_or_none_under_file_locks() {
    charges_all_or_nothing(Locking::Files);
}

#[test]
fn a_stopped_worker_hangs_nobody() {
    survives_a_stop(Locking::default());
}

#[test]
fn a_stopped_worker_hangs_nobody_under_file_locks() {
    survives_a_stop(Locking::Files);
}
