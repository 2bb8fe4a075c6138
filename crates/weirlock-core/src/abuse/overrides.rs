//! Overrides: limits that an operator has set for one subject, for a tier or for everyone.

use std::collections::HashMap;

use crate::csv::{Cells, separator_of};
use crate::text::{Mistake, each_line};
use crate::time::Millis;
use crate::{Limits, Subject, SubjectKind};

/// All overrides, arranged for finding a subject's.
#[derive(Debug, Default)]
pub(crate) struct Overrides {
    by_subject: HashMap<Subject, Vec<Arranged>>,
    /// Whether any is for a tier or for everyone.
    pub(crate) has_general: bool,
}

/// A rule's name, its limits, and when they end.
type Arranged = (Box<str>, Limits, Millis);

impl Overrides {
    pub(super) fn add(&mut self, subject: Subject, rule: String, limit: &str, end: Millis) {
        if let Ok(limits) = limit.parse() {
            self.has_general |= subject.kind() == SubjectKind::Each;
            let own = self.by_subject.entry(subject).or_insert_with(|| Vec::with_capacity(1));
            own.push((rule.into(), limits, end));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_subject.is_empty()
    }

    pub(crate) fn find(&self, subject: Subject, rule: &str, now: Millis) -> Option<&Limits> {
        let own = self
            .by_subject
            .get(&subject)?
            .iter()
            .find(|(name, _, end)| **name == *rule && now < *end);
        own.map(|(_, limits, _)| limits)
    }
}

const COLUMNS: [&str; 3] = ["subject", "rule", "limit"];

/// Reads a list with a subject, a rule and a limit on each line, and passes the three to `read`. A
/// header row may give them another order, and further columns.
pub fn parse_list(
    bytes: &[u8],
    mut read: impl FnMut([&str; 3]) -> Result<(), String>,
) -> Result<(), Mistake> {
    let without_comment: fn(&str) -> &str =
        |line| if line.trim_start_matches('"').starts_with('#') { "" } else { line };
    let mut reader = Cells::separated_as_in("");
    let mut layout = Layout { places: [0, 1, 2], width: 3, has_header: false };
    each_line(bytes, without_comment, |line| {
        // Excel may name the separator on a line of its own.
        if line.strip_prefix("sep=").is_some_and(|separator| separator.len() <= 1) {
            return Ok(());
        }
        if line.matches('"').count() % 2 == 1 && layout.has_header {
            return Err(Mistake::new("a quote isn't closed: a cell can't go over several lines"));
        }
        // A limit may itself contain `,` or `;`, so the first separator found is the one in use.
        let follows_header = layout.has_header && line.contains(reader.separator);
        if !follows_header && separator_of(line) != reader.separator {
            reader = Cells::separated_as_in(line);
        }
        let mut cells = reader.of(line);
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if let Some(named) = Layout::named_in(&cells)? {
            layout = named;
        } else if !cells.is_empty() {
            let row = layout.arrange(cells, reader.separator)?;
            read(row.each_ref().map(String::as_str)).map_err(Mistake::new)?;
        }
        Ok(())
    })
}

struct Layout {
    /// Where the [`COLUMNS`] are.
    places: [usize; 3],
    width: usize,
    has_header: bool,
}

impl Layout {
    /// `None` if these `cells` are no header row.
    fn named_in(cells: &[String]) -> Result<Option<Self>, Mistake> {
        let is_named = |cell: &String, name| cell.eq_ignore_ascii_case(name);
        let count = |name| cells.iter().filter(|cell| is_named(cell, name)).count();
        // A row has a subject, so it can't consist of names, though its rule may be called "rule".
        let has_subject = cells
            .iter()
            .any(|cell| Subject::parse(cell, 128).is_ok() || Subject::parse_each(cell).is_some());
        if has_subject || COLUMNS.iter().all(|name| count(name) == 0) {
            return Ok(None);
        }
        let mut places = [0; 3];
        for (place, name) in places.iter_mut().zip(COLUMNS) {
            match cells.iter().position(|cell| is_named(cell, name)) {
                Some(index) if count(name) == 1 => *place = index,
                _ => return Err(Mistake::new(format!("the header row needs one column {name:?}"))),
            }
        }
        Ok(Some(Self { places, width: cells.len(), has_header: true }))
    }

    fn arrange(&self, mut cells: Vec<String>, separator: char) -> Result<[String; 3], Mistake> {
        if cells.len() > self.width {
            if self.places[2] != self.width - 1 {
                let fix = "put quotes around a cell that holds the separator";
                return Err(Mistake::new(format!("it has more cells than the header row: {fix}")));
            }
            // The limit is last, so the rest belongs to it.
            let limit = cells.split_off(self.width - 1).join(&format!("{separator} "));
            cells.push(limit);
        }
        if self.places.iter().any(|&place| place >= cells.len()) {
            let how =
                if self.has_header { "as in the header row" } else { "with commas between them" };
            return Err(Mistake::new(format!("give a subject, a rule and a limit, {how}")));
        }
        Ok(self.places.map(|place| std::mem::take(&mut cells[place])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(list: &str) -> Result<Vec<String>, String> {
        let mut rows = Vec::new();
        let read = parse_list(list.as_bytes(), |row| {
            rows.push(row.join("|"));
            Ok(())
        });
        read.map(|()| rows).map_err(|mistake| mistake.message)
    }

    #[test]
    fn a_list_reads_as_people_keep_it() {
        for list in [
            "user:a,plan,5/minute; 9/day",
            "sep=;\nuser:a;plan;5/minute; 9/day;;",
            "user:a, plan, \"5/minute; 9/day\"",
            "\u{feff}# mine\r\n\r\nLIMIT\tRule\tSubject\r\n5/minute; 9/day\tplan\tuser:a\r\n\t\t",
            "rule,subject,limit,note\nplan,user:a,5/minute; 9/day,\"asked, by \"\"phone\"\"\"",
            "rule;subject;limit;note\nplan;user:a;\"5/minute; 9/day\"",
        ] {
            assert_eq!(rows(list).unwrap(), ["user:a|plan|5/minute; 9/day"], "{list:?}");
        }
    }

    #[test]
    fn what_is_ambiguous_is_named() {
        let error = |list| rows(list).unwrap_err();
        assert!(error("subject,rule,limit,note\nuser:a,b,1/s,\"c\nd\"").contains("isn't closed"));
        assert!(error("subject,limit").contains("one column \"rule\""));
        assert!(error("subject,rule,limit,limit").contains("one column \"limit\""));
        assert!(
            error("subject,rule,limit,note\nuser:a,b,1/s,2/day,c")
                .starts_with("line 2: it has more")
        );
    }
}
