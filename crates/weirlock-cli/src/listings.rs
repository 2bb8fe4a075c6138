//! The tables that the operator's commands print.

use jiff::Timestamp;
use serde_json::{Value, json};
use weirlock::door::span;
use weirlock::{Allowance, AuditEntry, Ban, Finding, Override, RuleMode, Severity};

use crate::report::{Report, columns};

fn table<const N: usize>(
    heading: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    if rows.len() == 0 {
        return if_empty.into();
    }
    columns(&[heading.map(String::from)].into_iter().chain(rows).collect::<Vec<_>>())
}

pub(crate) fn allowances(all: &[Allowance]) -> Report {
    let row = |each: &Allowance| [each.subject.clone(), span(Some(each.time_left))];
    let text = table(["SUBJECT", "TIME"], all.iter().map(row), "There are no allowances.");
    Report::new(text, json!({ "allowances": all }))
}

pub(crate) fn bans(all: &[Ban]) -> Report {
    let row = |ban: &Ban| {
        [ban.subject.clone(), ban.kind.to_string(), ban.describe_time_left(), ban.reason.clone()]
    };
    let text =
        table(["SUBJECT", "KIND", "TIME", "REASON"], all.iter().map(row), "Nobody is banned.");
    Report::new(text, json!({ "bans": all }))
}

pub(crate) fn overrides(all: &[Override]) -> Report {
    let row =
        |o: &Override| [o.subject.clone(), o.rule.clone(), o.limit.clone(), span(o.time_left)];
    let heading = ["SUBJECT", "RULE", "LIMIT", "TIME"];
    let text = table(heading, all.iter().map(row), "There are no overrides.");
    Report::new(text, json!({ "overrides": all }))
}

pub(crate) fn modes(all: &[RuleMode]) -> Report {
    let row =
        |each: &RuleMode| [each.rule.clone(), each.mode.as_str().into(), span(each.time_left)];
    let heading = ["RULE", "MODE", "TIME"];
    let text = table(heading, all.iter().map(row), "Each rule has the policy's mode.");
    Report::new(text, json!({ "modes": all }))
}

pub(crate) fn audit(all: &[AuditEntry]) -> Report {
    let row = |each: &AuditEntry| {
        let when = Timestamp::try_from(each.when).unwrap_or_default();
        let rule = each.rule.as_ref().map(|rule| format!("under {rule:?}"));
        let replaced = each.replaced.as_ref().map(|replaced| format!("[was: {replaced}]"));
        let what = [Some(each.detail.clone()), rule, replaced].into_iter().flatten();
        let what: Vec<_> = what.filter(|part| !part.is_empty()).collect();
        let AuditEntry { id, who, action, subject, .. } = each.clone();
        [id.to_string(), format!("{when:.0}"), who, action, subject, what.join(" ")]
    };
    let heading = ["ID", "WHEN", "WHO", "ACTION", "SUBJECT", "WHAT"];
    let text = table(heading, all.iter().map(row), "No change is on record.");
    Report::new(text, json!({ "audit": all }))
}

pub(crate) fn doctor(findings: &[Finding]) -> Report {
    let severity = |finding: &Finding| format!("{:?}", finding.severity).to_lowercase();
    let rows = findings.iter().flat_map(|finding| {
        let fix = finding.fix.map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
        [[severity(finding), finding.check.into(), finding.detail.clone()]].into_iter().chain(fix)
    });
    let object = |f: &Finding| json!({ "check": f.check, "severity": severity(f), "detail": f.detail, "fix": f.fix });
    let failed = findings.iter().any(|finding| finding.severity == Severity::Failure);
    let json = json!({ "findings": findings.iter().map(object).collect::<Value>() });
    Report { status: failed.into(), ..Report::new(columns(&rows.collect::<Vec<_>>()), json) }
}
