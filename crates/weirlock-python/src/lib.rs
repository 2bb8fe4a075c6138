//! `weirlock._native`: the engine, as Python sees it. `_native.pyi` documents the interface.

mod caller;
mod check;
mod decision;
mod engine;
mod errors;
mod events;
mod login;
mod mailbox;
mod metrics;
mod numbers;
mod operator;
mod response;
mod scope;
mod settings;
mod solve;
mod visit;
mod waker;

// Nothing has been tested without the GIL.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::caller::Caller;
    #[pymodule_export]
    use crate::check::check;
    #[pymodule_export]
    use crate::decision::Decision;
    #[pymodule_export]
    use crate::engine::{Engine, Rule, check_environment, set_time};
    #[pymodule_export]
    use crate::errors::{PolicyError, StoreError};
    #[pymodule_export]
    use crate::login::{Attempt, LoginGuard};
    #[pymodule_export]
    use crate::mailbox::Mailbox;
    #[pymodule_export]
    use crate::metrics::empty_metrics;
    #[pymodule_export]
    use crate::operator::Operator;
    #[pymodule_export]
    use crate::solve::solve;
    #[pymodule_export]
    use crate::visit::AsgiVisit;

    #[pymodule_export]
    const MAX_BLOCK_LIST_SIZE: usize = weirlock_core::abuse::manual::MAX_BLOCK_LIST_SIZE;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn run_command(arguments: Vec<OsString>, routes: &Bound<'_, PyAny>) -> u8 {
        let routes = |app: &str, is_factory: bool, json: bool| {
            routes
                .call1((app, is_factory, json))
                .and_then(|status| status.extract())
                .unwrap_or_else(|error| {
                    error.display(routes.py());
                    1
                })
        };
        weirlock_cli::run(arguments, Some(&routes))
    }
}
