//! Amounts such as `250m` and `1.5Gi`.

use std::sync::Arc;

use coracle_api::quantity::{self, Quantity as Exact};

use super::{Row, of};
use crate::Value::{self, Double, Int, Quantity, String as Text};

pub(super) const ROWS: &[Row] = &[
    ("quantity(string) quantity", of!([Text(text)] => Amount::parse(text)?.shared())),
    ("isQuantity(string) bool", of!([Text(text)] => text.parse::<Exact>().is_ok())),
    ("sign(quantity) int", of!([Quantity(amount)] => amount.value.cmp(&Exact::ZERO) as i64)),
    ("(quantity).isGreaterThan(quantity) bool", of!([Quantity(a), Quantity(b)] => a.value > b.value)),
    ("(quantity).isLessThan(quantity) bool", of!([Quantity(a), Quantity(b)] => a.value < b.value)),
    ("(quantity).compareTo(quantity) int", of!([Quantity(a), Quantity(b)] => a.value.cmp(&b.value) as i64)),
    (
        "(quantity).asApproximateFloat() double",
        of!([Quantity(amount)] => Double(amount.value.approximate(amount.scale.unwrap_or(-9)))),
    ),
    ("(quantity).isInteger() bool", of!([Quantity(amount)] => amount.integer().is_some())),
    (
        "(quantity).asInteger() int",
        of!([Quantity(amount)] => amount.integer().ok_or("cannot convert value to integer")?),
    ),
    ("(quantity).add(quantity) quantity", of!([Quantity(a), Quantity(b)] => a.plus(b.value, b.scale))),
    ("(quantity).add(int) quantity", of!([Quantity(a), Int(b)] => a.plus(Exact::from_value(*b), Some(0)))),
    ("(quantity).sub(quantity) quantity", of!([Quantity(a), Quantity(b)] => a.plus(-b.value, b.scale))),
    ("(quantity).sub(int) quantity", of!([Quantity(a), Int(b)] => a.plus(-Exact::from_value(*b), Some(0)))),
];

#[derive(Debug)]
pub struct Amount {
    pub(super) value: Exact,
    /// Upstream goes by how an amount was written, so `1000m` and `1.5Gi` are no integers.
    scale: Option<i64>,
}

impl Amount {
    fn parse(text: &str) -> Result<Self, String> {
        let value = text.parse::<Exact>().map_err(|error| error.to_string())?;
        Ok(Self { value, scale: quantity::scale(text) })
    }

    fn shared(self) -> Value {
        Quantity(Arc::new(self))
    }

    fn plus(&self, other: Exact, scale: Option<i64>) -> Value {
        let scale = self.scale.zip(scale).map(|(own, others)| match (self.value.is_zero(), other.is_zero()) {
            (_, true) => own,
            (true, _) => others,
            _ => own.min(others),
        });
        Self { value: self.value + other, scale }.shared()
    }

    fn integer(&self) -> Option<i64> {
        Some(self.value.value()).filter(|whole| self.scale >= Some(0) && Exact::from_value(*whole) == self.value)
    }
}
