//! `weirlock usage`, which prints a report's rows as it reads them.

use std::io::{self, BufWriter, Write};

use weirlock::{Operator, UsageRow};
use weirlock_gateway::usage_table::{COLUMNS, cells_of, csv_line};

use crate::arguments::Usage;
use crate::report::{Failure, Report};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Text,
    Csv,
    Json,
}

struct Printer<W> {
    out: W,
    format: Format,
    has_parts: bool,
    rows: usize,
}

pub(crate) fn run(operator: &Operator, options: Usage, json: bool) -> Result<Report, Failure> {
    let format = match (options.csv, json) {
        (true, true) => return Err(Failure::usage("give --csv or --json, not both")),
        (true, false) => Format::Csv,
        (false, true) => Format::Json,
        (false, false) => Format::Text,
    };
    let has_parts = options.by.is_some();
    let report =
        operator.report(&options.rule, options.period, options.subject.as_deref(), options.by)?;
    let mut printer =
        Printer { out: BufWriter::new(io::stdout().lock()), format, has_parts, rows: 0 };
    let mut written = printer.start(report.may_be_behind());
    for row in report {
        let row = row?;
        written = written.and_then(|()| printer.row(&row));
        if written.is_err() {
            break;
        }
    }
    match written.and_then(|()| printer.end()) {
        // A reader such as `head` has read enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("can't write the report: {error}")))
        }
        _ => Ok(Report::silent()),
    }
}

impl<W: Write> Printer<W> {
    fn start(&mut self, may_be_behind: bool) -> io::Result<()> {
        match self.format {
            Format::Text => Ok(()),
            Format::Csv => self.line(COLUMNS.map(String::from)),
            Format::Json => write!(self.out, r#"{{"may_be_behind": {may_be_behind}, "rows": ["#),
        }
    }

    fn row(&mut self, row: &UsageRow) -> io::Result<()> {
        self.rows += 1;
        if self.format == Format::Json {
            self.out.write_all(if self.rows == 1 { b"\n  " } else { b",\n  " })?;
            return Ok(serde_json::to_writer(&mut self.out, row)?);
        } else if self.format == Format::Text && self.rows == 1 {
            self.line(COLUMNS.map(|name| name.replace('_', " ").to_uppercase()))?;
        }
        self.line(cells_of(row))
    }

    fn line(&mut self, cells: [String; 8]) -> io::Result<()> {
        if self.format == Format::Csv {
            return self.out.write_all(&csv_line(cells, self.has_parts));
        }
        let [subject, start, end, part, used, included, credits, overage] = cells;
        let part = if self.has_parts { format!("{part:<24}  ") } else { String::new() };
        writeln!(
            self.out,
            "{subject:<24}  {start:<20}  {end:<20}  {part}{used:>10}  {included:>10}  {credits:>10}  {overage:>10}"
        )
    }

    fn end(&mut self) -> io::Result<()> {
        match self.format {
            Format::Json => writeln!(self.out, "\n]}}")?,
            Format::Text if self.rows == 0 => {
                writeln!(self.out, "Nothing is recorded for that period.")?
            }
            Format::Text | Format::Csv => {}
        }
        self.out.flush()
    }
}
