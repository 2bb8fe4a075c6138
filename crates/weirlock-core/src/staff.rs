//! The dashboard's users: a file with `DIGEST,name,role` on each line.

use std::collections::HashMap;

use crate::csv::Cells;
use crate::text::{Mistake, choose, each_line, one_line, quoted};

/// The most bytes in the file.
pub const MAX_FILE_SIZE: usize = 1 << 20;
const MAX_NAME_LENGTH: usize = 100;

/// What a user of the dashboard may do. Each role may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Reads.
    Viewer,
    /// Also unblocks, overrides and grants, for one subject at a time.
    Support,
    /// Does everything.
    Admin,
}

impl Role {
    const NAMES: [(&str, Self); 3] =
        [("viewer", Self::Viewer), ("support", Self::Support), ("admin", Self::Admin)];

    /// Its name in the file.
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// A user of the dashboard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// The name under which the audit trail records their changes.
    pub name: String,
    /// What they may do.
    pub role: Role,
}

/// The users, by the SHA-256 of their tokens.
pub type Staff = HashMap<[u8; 32], Member>;

/// Reads the file. No error repeats a line's first cell, which may be a token.
pub fn parse(bytes: &[u8]) -> Result<Staff, Mistake> {
    if bytes.len() > MAX_FILE_SIZE {
        return Err(Mistake::new(format!("it is {} MB at most", MAX_FILE_SIZE >> 20)));
    }
    let mut staff = Staff::new();
    let mut places = [0, 1, 2];
    each_line(bytes, without_comment, |line| {
        let mut cells = Cells::separated_as_in(line).of(line);
        if cells.len() == 1 {
            cells = line.split_whitespace().map(String::from).collect();
        }
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if cells.is_empty() || line.starts_with("sep=") {
            return Ok(());
        } else if let Some(named) = places_named_in(&cells) {
            places = named;
            return Ok(());
        } else if cells.len() != 3 {
            return Err(Mistake::new(
                "give a token's digest, a name and a role, with commas between",
            ));
        }
        let (digest, member) = read_row(places.map(|place| cells[place].as_str()))?;
        match staff.insert(digest, member.clone()) {
            Some(earlier) if earlier != member => Err(Mistake::new(format!(
                "an earlier line gives this token to {}: give each person their own",
                quoted(&earlier.name)
            ))),
            _ => Ok(()),
        }
    })?;
    Ok(staff)
}

fn without_comment(line: &str) -> &str {
    if line.trim_start_matches('"').starts_with('#') {
        return "";
    }
    line.split_once(" #").map_or(line, |(before, _)| before)
}

/// Where the digest, the name and the role are, if these `cells` are a header row.
fn places_named_in(cells: &[String]) -> Option<[usize; 3]> {
    let place = |names: &[&str]| {
        let is_named = |cell: &String| names.iter().any(|name| cell.eq_ignore_ascii_case(name));
        cells.iter().take(3).position(is_named)
    };
    Some([place(&["digest", "sha256", "hash", "token"])?, place(&["name"])?, place(&["role"])?])
}

fn read_row([digits, name, role]: [&str; 3]) -> Result<([u8; 32], Member), Mistake> {
    let mut digest = [0; 32];
    // `sha256sum` prints "  -" after the digest of its input.
    let digits = digits.trim_end_matches(['-', ' ', '*']);
    hex::decode_to_slice(digits, &mut digest).map_err(|_| {
        Mistake::new("give the token's SHA-256 in 64 hex digits, and not the token itself")
    })?;
    if !(1..=MAX_NAME_LENGTH).contains(&name.chars().count()) {
        return Err(Mistake::new(format!("a name has 1 to {MAX_NAME_LENGTH} characters")));
    }
    Ok((digest, Member { name: one_line(name), role: choose("role", role, &Role::NAMES)? }))
}
