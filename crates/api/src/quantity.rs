//! Amounts such as `250m` and `1.5Gi`.

use std::{borrow::Cow, cmp::Ordering, fmt, iter::Sum, ops, str::FromStr};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;

/// The suffixes from 10^-9 up, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The suffixes from 1024 up.
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANO: i64 = -9;
/// How many significant digits are kept: few enough that two mantissas add up within an `i128`.
const PRECISION: u32 = 36;

/// An exact decimal of up to 36 significant digits, no finer than 10^-9. What does not fit is rounded away from zero.
///
/// The exponent is never multiplied out, so `1e2147483647` costs no more than `1`. Equality and order ignore notation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    /// Has no trailing zero. If it is zero, so is the exponent.
    mantissa: i128,
    exponent: i64,
    notation: Notation,
}

/// How a quantity prefers to be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")]
pub struct InvalidQuantity;

impl Quantity {
    pub const ZERO: Self = Self { mantissa: 0, exponent: 0, notation: Notation::Decimal };

    pub fn from_value(value: i64) -> Self {
        Self::new(value.into(), 0, Notation::Decimal)
    }

    pub fn from_milli(thousandths: i64) -> Self {
        Self::new(thousandths.into(), -3, Notation::Decimal)
    }

    /// A number that is written with `Ki`, `Mi` and so on where it can be.
    pub fn from_bytes(bytes: i64) -> Self {
        Self::new(bytes.into(), 0, Notation::Binary)
    }

    /// The amount in an object that the API server has accepted. Text that is no quantity counts as zero.
    pub fn of(text: &Text) -> Self {
        text.0.parse().unwrap_or_default()
    }

    fn new(mut mantissa: i128, mut exponent: i64, notation: Notation) -> Self {
        let excess = (NANO - exponent).max(i64::from(digits(mantissa)) - i64::from(PRECISION));
        if excess > 0 {
            (mantissa, exponent) = (shift(mantissa, -excess), exponent + excess);
        }
        while mantissa != 0 && mantissa % 10 == 0 {
            (mantissa, exponent) = (mantissa / 10, exponent + 1);
        }
        Self { mantissa, exponent: if mantissa == 0 { 0 } else { exponent }, notation }
    }

    /// The amount rounded away from zero, and saturated.
    pub fn value(self) -> i64 {
        self.in_units_of(0)
    }

    /// The amount in thousandths, rounded away from zero, and saturated.
    pub fn milli_value(self) -> i64 {
        self.in_units_of(-3)
    }

    pub fn is_zero(self) -> bool {
        self.mantissa == 0
    }

    pub fn is_negative(self) -> bool {
        self.mantissa < 0
    }

    pub fn is_integer(self) -> bool {
        self.exponent >= 0
    }

    /// Rounded away from zero to thousandths, as the amounts in a list of resources are.
    pub fn round_to_milli(self) -> Self {
        if self.exponent >= -3 { self } else { Self::new(shift(self.mantissa, self.exponent + 3), -3, self.notation) }
    }

    /// The float that upstream computes for the amount, if it holds it in units of ten to the `scale`.
    pub fn approximate(self, scale: i64) -> f64 {
        let float = |mantissa, exponent| format!("{mantissa}e{exponent}").parse().unwrap_or(f64::NAN);
        float(self.mantissa, self.exponent - scale) * float(1, scale)
    }

    fn in_units_of(self, exponent: i64) -> i64 {
        shift(self.mantissa, self.exponent - exponent).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The exponent of the power of ten just above the amount.
    fn magnitude(self) -> i64 {
        self.exponent + i64::from(digits(self.mantissa))
    }

    /// Both mantissas at one exponent, which is returned too.
    fn align(self, other: Self) -> (i128, i128, i64) {
        let coarsest = self.magnitude().max(other.magnitude()) - i64::from(PRECISION);
        let exponent = self.exponent.min(other.exponent).max(coarsest);
        (shift(self.mantissa, self.exponent - exponent), shift(other.mantissa, other.exponent - exponent), exponent)
    }
}

/// The text that upstream stores for `text`: the canonical form, or `text` itself where upstream takes it for canonical
/// without looking closely, as it does `1.500` and `+1`.
pub fn canonical(text: &str) -> Result<Cow<'_, str>, InvalidQuantity> {
    let parts = Parts::split(text)?;
    Ok(if parts.passes_for_canonical() { text.into() } else { parts.quantity().to_string().into() })
}

/// The power of ten in whose units upstream holds `text`, unless the number of them might not fit an `i64`.
pub fn scale(text: &str) -> Option<i64> {
    Parts::split(text).ok()?.scale()
}

fn digits(mantissa: i128) -> u32 {
    mantissa.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1)
}

/// `mantissa` times ten to the `places`, rounded away from zero, and saturated.
fn shift(mantissa: i128, places: i64) -> i128 {
    let factor = 10i128.saturating_pow(places.unsigned_abs().min(39) as u32);
    if places >= 0 { mantissa.saturating_mul(factor) } else { mantissa / factor + (mantissa % factor).signum() }
}

/// The text of a quantity, taken apart.
struct Parts<'a> {
    negative: bool,
    /// Without leading zeros.
    whole: &'a str,
    fraction: &'a str,
    notation: Notation,
    /// Of two for the binary notation, and otherwise of ten.
    power: i64,
}

impl<'a> Parts<'a> {
    fn split(text: &'a str) -> Result<Self, InvalidQuantity> {
        if text.is_empty() {
            return Err(InvalidQuantity);
        }
        let number = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = number(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), number);
        let among = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|index| index as i64);
        let (notation, power) = if let Some(index) = among(&DECIMAL_SUFFIXES) {
            (Notation::Decimal, NANO + 3 * index)
        } else if let Some(index) = among(&BINARY_SUFFIXES) {
            (Notation::Binary, 10 + 10 * index)
        } else {
            let exponent = suffix.strip_prefix(['e', 'E']).and_then(|exponent| exponent.parse::<i32>().ok());
            (Notation::Exponent, exponent.ok_or(InvalidQuantity)?.into())
        };
        // Beyond this, the canonical form would need a long run of zeros.
        if power + whole.len() as i64 > i64::from(i32::MAX) + i64::from(PRECISION) {
            return Err(InvalidQuantity);
        }
        Ok(Self { negative: text.starts_with('-'), whole: whole.trim_start_matches('0'), fraction, notation, power })
    }

    fn digits(&self) -> impl Iterator<Item = i128> {
        self.whole.bytes().chain(self.fraction.bytes()).map(|digit| i128::from(digit - b'0'))
    }

    fn scale(&self) -> Option<i64> {
        let length = (self.whole.len().max(1) + self.fraction.len()) as i64;
        match self.notation {
            Notation::Binary => (self.fraction.is_empty() && length + self.power * 3 / 10 <= 14).then_some(0),
            _ => Some(self.power - self.fraction.len() as i64).filter(|&scale| scale >= NANO && length <= 18),
        }
    }

    fn passes_for_canonical(&self) -> bool {
        let Some(scale) = self.scale().filter(|_| !self.whole.is_empty()) else { return false };
        let number = self.digits().fold(0, |number, digit| number * 10 + digit);
        match self.notation {
            Notation::Binary => number % 8 != 0,
            _ => scale % 3 == 0 && number % 1000 != 0,
        }
    }

    fn quantity(&self) -> Quantity {
        let (mut mantissa, mut exponent, mut inexact) = (0, -(self.fraction.len() as i64), false);
        for digit in self.digits() {
            if mantissa < 10i128.pow(PRECISION - 1) {
                mantissa = mantissa * 10 + digit;
            } else {
                (exponent, inexact) = (exponent + 1, inexact || digit != 0);
            }
        }
        mantissa += i128::from(inexact);
        let amount = match self.notation {
            Notation::Binary => times_power_of_two(mantissa, exponent, self.power),
            notation => Quantity::new(mantissa, exponent + self.power, notation),
        };
        if self.negative { -amount } else { amount }
    }
}

/// Binary quantities stop at the largest `i64`.
fn times_power_of_two(mut mantissa: i128, mut exponent: i64, power: i64) -> Quantity {
    for _ in 0..power {
        mantissa *= 2;
        if mantissa >= 10i128.pow(PRECISION) {
            (mantissa, exponent) = (shift(mantissa, -1), exponent + 1);
        }
    }
    Quantity::new(mantissa, exponent, Notation::Binary).min(Quantity::from_bytes(i64::MAX))
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        Parts::split(text).map(|parts| parts.quantity())
    }
}

/// The canonical form: no fraction, and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.notation == Notation::Binary && self.is_integer() && self.magnitude() <= PRECISION.into() {
            let bytes = shift(self.mantissa, self.exponent);
            if bytes.abs() >= 1024 {
                let steps = (bytes.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len());
                let suffix = steps.checked_sub(1).map_or("", |index| BINARY_SUFFIXES[index]);
                return write!(f, "{}{suffix}", bytes >> (10 * steps));
            }
        }
        // The exponent must stay one that can be read back.
        let exponent = self.exponent.min(i32::MAX.into()).div_euclid(3) * 3;
        write!(f, "{}{}", self.mantissa, "0".repeat((self.exponent - exponent) as usize))?;
        match DECIMAL_SUFFIXES.get((exponent - NANO) as usize / 3) {
            Some(suffix) if self.notation != Notation::Exponent || exponent == 0 => f.write_str(suffix),
            _ => write!(f, "e{exponent}"),
        }
    }
}

impl From<Quantity> for Text {
    fn from(quantity: Quantity) -> Self {
        Text(quantity.to_string())
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        let sign = self.mantissa.signum();
        let rank = |quantity: &Self| (quantity.mantissa.signum(), i128::from(quantity.magnitude()) * sign);
        rank(self).cmp(&rank(other)).then_with(|| {
            let (left, right, _) = self.align(*other);
            left.cmp(&right)
        })
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        (self.mantissa, self.exponent) == (other.mantissa, other.exponent)
    }
}

impl Eq for Quantity {}

impl ops::Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self { mantissa: -self.mantissa, ..self }
    }
}

/// A sum is written like its first term that is not zero.
impl ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (left, right, exponent) = self.align(other);
        Self::new(left + right, exponent, if self.is_zero() { other.notation } else { self.notation })
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl ops::AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, ops::Add::add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn q(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn text_is_stored_as_upstream_stores_it() {
        let cases = "0.5=500m 1000m=1 1.5Gi=1536Mi 1024Mi=1Gi 0.5Ki=512 1.1Ki=1126400m 1000Ki=1000Ki 1000000=1M 0Gi=0 \
            12e4=120e3 1e0=1e0 10e-1=1 -0.1n=-1n 1e-99=1e-9 9Ei=9223372036854775807 1.500=1.500 +1=+1 1E=1E 1E3=1E3 \
            .5=500m 1000E=1e21 1e2147483647=10e2147483646";
        for (text, stored) in cases.split(' ').filter_map(|case| case.split_once('=')) {
            assert_eq!(canonical(text).unwrap(), stored, "{text}");
        }
        for text in ["", "1K", "1 Gi", "1.2.3", "1e", "1mi", "1e2147483648", &format!("1{:040}e2147483647", 0), "lots"]
        {
            assert_eq!(canonical(text), Err(InvalidQuantity), "{text}");
        }
    }

    #[test]
    fn integer_values_round_up_and_saturate() {
        assert_eq!((q("1001m").value(), q("100u").milli_value(), q("1Ki").milli_value()), (2, 1, 1_024_000));
        assert_eq!((q("1e2147483647").value(), q("-1e30").value()), (i64::MAX, i64::MIN));
        assert_eq!(q("1500u").round_to_milli().to_string(), "2m");
    }

    #[test]
    fn extreme_amounts_compare_and_add() {
        assert!(q("1e2147483647") > q(&"9".repeat(100_000)) && q("-1e2147483647") < q("-1n"));
        assert!(q("1e2147483647") + q("1n") >= q("1e2147483647"));
        assert_eq!((Quantity::ZERO + q("1Gi") + q("512Mi")).to_string(), "1536Mi");
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn arithmetic_agrees_with_integers(a in any::<i64>(), b in any::<i32>()) {
            let (left, right, exact) = (q(&format!("{a}n")), q(&format!("{b}k")), i128::from(b) * 1_000_000_000_000);
            prop_assert_eq!(left.cmp(&right), i128::from(a).cmp(&exact));
            prop_assert_eq!(left - right, q(&format!("{}n", i128::from(a) - exact)));
        }

        #[test]
        fn the_canonical_form_is_the_same_amount(text in r"-?[0-9]{0,40}\.?[0-9]{1,40}([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,9})?") {
            let stored = canonical(&text).unwrap();
            prop_assert_eq!(q(&stored), q(&text));
        }
    }
}
