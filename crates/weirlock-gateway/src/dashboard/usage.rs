//! `/api/usage`: the ledger's report, as the biggest users or as CSV.

use std::cmp::Reverse;

use http::request::Parts;
use http::{HeaderValue, header};
use serde_json::json;
use weirlock::Report;
use weirlock::door::Console;

use crate::form::{Refusal, parameter};
use crate::reply::{self, FullResponse, content};
use crate::usage_table::{COLUMNS, cells_of, csv_line};

/// The CSV is made in memory. The command streams a report of any size.
const MAX_CSV_SIZE: usize = 128 << 20;

/// At most `limit` rows, unless they are CSV.
pub(super) fn usage(
    console: &Console,
    request: &Parts,
    limit: usize,
) -> Result<FullResponse, Refusal> {
    let rule = parameter(request, "rule").ok_or_else(|| Refusal::wrong("give a rule"))?;
    let period = parameter(request, "period").map(|text| text.parse()).transpose()?;
    let by = parameter(request, "by").map(|text| text.parse()).transpose()?;
    let has_parts = by.is_some();
    let subject = parameter(request, "subject");
    let report = console.report(&rule, period.unwrap_or_default(), subject.as_deref(), by)?;
    match parameter(request, "format").as_deref() {
        None | Some("json") => biggest(report, limit),
        Some("csv") => csv(report, has_parts),
        Some(_) => Err(Refusal::wrong(r#"format is "json" or "csv""#)),
    }
}

fn biggest(report: Report, limit: usize) -> Result<FullResponse, Refusal> {
    let may_be_behind = report.may_be_behind();
    let mut total = 0_u64;
    let mut rows = Vec::new();
    for row in report {
        total += 1;
        rows.push(row?);
        if rows.len() > 2 * limit {
            rows.sort_by_key(|row| Reverse(row.used));
            rows.truncate(limit);
        }
    }
    rows.sort_by_key(|row| Reverse(row.used));
    rows.truncate(limit);
    Ok(reply::json(&json!({ "may_be_behind": may_be_behind, "total": total, "rows": rows })))
}

fn csv(report: Report, has_parts: bool) -> Result<FullResponse, Refusal> {
    let mut body = csv_line(COLUMNS.map(String::from), has_parts);
    for row in report {
        body.extend(csv_line(cells_of(&row?), has_parts));
        if body.len() > MAX_CSV_SIZE {
            let most = MAX_CSV_SIZE >> 20;
            return Err(Refusal::wrong(format!(
                "it is over {most} MB: use `weirlock usage --csv`"
            )));
        }
    }
    let mut response = content("text/csv; charset=utf-8", body);
    let attachment = HeaderValue::from_static(r#"attachment; filename="usage.csv""#);
    response.headers_mut().insert(header::CONTENT_DISPOSITION, attachment);
    Ok(response)
}
