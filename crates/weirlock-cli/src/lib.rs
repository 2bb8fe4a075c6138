//! The `weirlock` command as a function, so that the binary and the Python wheel run the same code.
//!
//! Only the command line is stable between releases. This crate's Rust API is not.

mod arguments;
mod listings;
mod log;
mod on_call;
mod policy;
mod replay;
mod report;
mod serve;
mod suggest;
mod usage;

use std::ffi::OsString;
use std::io::Write;

use clap::Parser;
use weirlock_core::Request;

use crate::arguments::{Arguments, Command, completions, has_stray_url};
use crate::report::{Failure, Report};

/// Runs `weirlock routes`, and returns the exit status. Its arguments are `module:app`, `--factory`
/// and `--json`. It has to import the app, so only the Python package provides it.
pub type Routes<'a> = &'a dyn Fn(&str, bool, bool) -> u8;

/// Runs the command line `arguments`, and returns the exit status: 0 done, 1 failed, 2 wrong usage
/// or an invalid policy.
pub fn run(arguments: impl IntoIterator<Item = OsString>, routes: Option<Routes<'_>>) -> u8 {
    let arguments: Vec<_> = arguments.into_iter().collect();
    if has_stray_url(&arguments) {
        eprintln!("error: a store's URL goes after --store, and a ledger's after --ledger");
        return 2;
    }
    let arguments = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    arguments.idle_flags().for_each(|flag| eprintln!("warning: this command ignores {flag}"));
    let Arguments { command, target, json } = arguments;
    let result = match (command, routes) {
        (Command::Init { file }, _) => policy::init(file, &target),
        (Command::Check { file }, _) => policy::check(file, target),
        (Command::Replay(options), _) => replay::run(options, &target),
        (Command::Suggest { logs }, _) => suggest::run(&logs),
        (Command::Serve(options), _) => serve::gateway(options, &target, json),
        (Command::Dashboard(options), _) => serve::dashboard(options, &target, json),
        (Command::OnCall(command), _) => on_call::run(command, &target, json),
        (Command::Schema, _) => {
            Ok(Report::verbatim(&format!("{:#}", weirlock_core::policy::schema())))
        }
        (Command::Completions { shell }, _) => Ok(Report::verbatim(&completions(shell))),
        (Command::Routes { app, factory }, Some(routes)) => return routes(&app, factory, json),
        (Command::Routes { .. }, None) => Err(Failure::usage(
            "`weirlock routes` imports your app: use the weirlock command of the Python package",
        )),
    };
    let report = result.unwrap_or_else(|failure| {
        eprintln!("error: {}", failure.message);
        Report::of_failure(&failure)
    });
    let output =
        if json && !report.json.is_null() { format!("{:#}", report.json) } else { report.text };
    if !output.is_empty() {
        // A closed pipe is no error: the reader, such as `head`, has read enough.
        let _ = writeln!(std::io::stdout(), "{output}");
    }
    report.status
}

/// The request in one line of an access log, or why it has none. Lines before it may name its columns.
pub fn read_log_line(lines: &str) -> Result<impl Request + use<>, &'static str> {
    let fields = log::CallerFields { id: Some("user".into()), tier: Some("tier".into()) };
    let mut parser = log::Parser::new(&fields);
    let last = lines.lines().fold(None, |_, line| parser.parse(line));
    last.unwrap_or(Err("it is blank, or a comment"))
}
