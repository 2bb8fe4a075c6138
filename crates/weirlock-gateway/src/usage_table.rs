//! A usage report as a table, for the command and the dashboard.

use std::time::SystemTime;

use jiff::Timestamp;
use weirlock::UsageRow;

/// The columns' names.
pub const COLUMNS: [&str; 8] =
    ["subject", "period_start", "period_end", "part", "used", "included", "credits", "overage"];
const PART: usize = 3;

/// A cell for each of the [`COLUMNS`].
pub fn cells_of(row: &UsageRow) -> [String; 8] {
    let time = |time: SystemTime| Timestamp::try_from(time).unwrap_or_default().to_string();
    [
        row.subject.clone(),
        time(row.period_start),
        time(row.period_end),
        row.part.clone().unwrap_or_default(),
        row.used.to_string(),
        row.included.to_string(),
        row.credits.to_string(),
        row.overage.to_string(),
    ]
}

/// One line of CSV. It has the column `part` only if the report `has_parts`.
pub fn csv_line(cells: [String; 8], has_parts: bool) -> Vec<u8> {
    let mut cells = cells.map(as_text).to_vec();
    if !has_parts {
        cells.remove(PART);
    }
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    line.write_record(cells).expect("a vector takes any bytes");
    line.into_inner().expect("a vector takes any bytes")
}

/// A spreadsheet would take a cell that starts with one of these for a formula.
fn as_text(cell: String) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}
