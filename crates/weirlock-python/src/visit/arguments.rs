//! Reading the arguments of a visit's methods.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyMapping, PyString, PyTuple};
use weirlock::door::{Reserved, Rules};

use crate::caller::id_text;
use crate::engine::Rule;

pub(super) type Labels<'a, 'py> = Option<&'a Bound<'py, PyMapping>>;

/// A rule's name, or a plan's number.
pub(super) fn reserved<'a>(charges: &'a Bound<'_, PyAny>) -> PyResult<Reserved<'a>> {
    match charges.cast::<PyString>() {
        Ok(rule) => rule.to_str().map(Reserved::Rule),
        Err(_) => charges.extract().map(Reserved::Plan),
    }
}

/// A blank id would make all charges that lack one count as the same.
pub(super) fn charge_id(id: &Bound<'_, PyAny>) -> PyResult<String> {
    let id = id_text(id, "an id")?;
    if id.trim().is_empty() {
        return Err(PyValueError::new_err(
            "an id can't be blank: give None for a charge without one",
        ));
    }
    Ok(id)
}

pub(super) fn rules(rules: &Bound<'_, PyTuple>) -> PyResult<Rules> {
    rules.iter().map(|rule| Ok(rule.cast::<Rule>()?.get().0.clone())).collect()
}
