//! W3C logs, as CloudFront writes them: a `#Fields:` line names the columns.

use percent_encoding::percent_decode_str;

use super::entry::{Entry, Unreadable};
use super::time::parse_time;

/// CloudFront's first columns, which are assumed if the log has no `#Fields:` line.
const USUAL: &str = "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem \
    sc-status cs(Referer) cs(User-Agent) cs-uri-query";
const HEADERS: [(&str, &str); 4] = [
    ("cs(User-Agent)", "user-agent"),
    ("cs(Referer)", "referer"),
    ("x-host-header", "host"),
    ("x-forwarded-for", "x-forwarded-for"),
];

#[derive(Default)]
pub(super) struct Columns(Option<String>);

impl Columns {
    /// Reads a line that starts with `#`, and keeps the column names if it is `#Fields:`.
    pub(super) fn note(&mut self, remark: &str) {
        if let Some((_, names)) =
            remark.split_once(':').filter(|(key, _)| key.eq_ignore_ascii_case("#fields"))
        {
            self.0 = Some(names.into());
        }
    }

    pub(super) fn fit(&self, line: &str) -> bool {
        self.0.is_some() || line.get(4..5) == Some("-") && line.get(10..11) == Some("\t")
    }

    pub(super) fn cell<'a>(&self, line: &'a str, name: &str) -> Option<&'a str> {
        let mut names = self.0.as_deref().unwrap_or(USUAL).split_ascii_whitespace();
        let index = names.position(|known| known.eq_ignore_ascii_case(name))?;
        line.split_ascii_whitespace().nth(index)
    }

    pub(super) fn parse(&self, line: &str) -> Result<Entry, Unreadable> {
        let cell = |name| self.cell(line, name).unwrap_or_default();
        let time =
            parse_time(&format!("{}T{}", cell("date"), cell("time"))).ok_or("it has no time")?;
        let query = Some(cell("cs-uri-query")).filter(|&query| query != "-").unwrap_or_default();
        let target = format!("{}?{query}", cell("cs-uri-stem"));
        let mut entry =
            Entry::new(time, cell("c-ip"), (cell("cs-method"), &target), cell("sc-status"))?;
        for (column, header) in HEADERS {
            if let Some(v) = self.cell(line, column) {
                entry.record(
                    header,
                    &percent_decode_str(v).decode_utf8_lossy().replace(r"\x20", " "),
                );
            }
        }
        Ok(entry)
    }
}
