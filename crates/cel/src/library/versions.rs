//! Semantic versions.

use std::{cmp::Ordering, sync::Arc};

use semver::Version;

use super::{Outcome, Row, no_overload, of};
use crate::{
    Error,
    Value::{self, Semver},
    run::Meter,
};

pub(super) const ROWS: &[Row] = &[
    ("semver(string) semver; semver(string bool) semver", parse),
    ("isSemver(string) bool; isSemver(string bool) bool", |meter, arguments| match parse(meter, arguments) {
        Err(Error::Failed(_)) => Ok(false.into()),
        other => other.map(|_| true.into()),
    }),
    ("(semver).major() int", of!([Semver(version)] => version.major as i64)),
    ("(semver).minor() int", of!([Semver(version)] => version.minor as i64)),
    ("(semver).patch() int", of!([Semver(version)] => version.patch as i64)),
    ("(semver).isGreaterThan(semver) bool", of!(meter, [Semver(a), Semver(b)] => order(meter, a, b)?.is_gt())),
    ("(semver).isLessThan(semver) bool", of!(meter, [Semver(a), Semver(b)] => order(meter, a, b)?.is_lt())),
    ("(semver).compareTo(semver) int", of!(meter, [Semver(a), Semver(b)] => order(meter, a, b)? as i64)),
];

pub(super) fn order(meter: &mut Meter, a: &Version, b: &Version) -> Result<Ordering, Error> {
    meter.work(a.pre.len().max(b.pre.len()) as u64).map(|()| a.cmp_precedence(b))
}

fn parse(meter: &mut Meter, arguments: &[Value]) -> Outcome {
    let [Value::String(text), rest @ ..] = arguments else { return Err(no_overload()) };
    meter.allocate(text.len() as u64)?;
    let parsed = if rest.iter().any(Value::is_true) { Version::parse(&normalized(text)) } else { Version::parse(text) };
    Ok(Semver(Arc::new(parsed.map_err(|error| format!("invalid semantic version: {error}"))?)))
}

/// Without a `v` and leading zeros, and with 0 for a missing minor or patch number.
fn normalized(text: &str) -> String {
    let mut parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(str::to_owned).collect();
    for part in parts.iter_mut().filter(|part| part.len() > 1) {
        let rest = part.trim_start_matches('0');
        *part = if rest.starts_with(|c: char| c.is_ascii_digit()) { rest.to_owned() } else { format!("0{rest}") };
    }
    parts.resize(3, "0".to_owned());
    parts.join(".")
}
