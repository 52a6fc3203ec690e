//! Equality, and the sets and keyed lists whose order does not count.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use crate::{Error, Identity, Value, run::Meter, value::List};

pub(super) fn equal(meter: &mut Meter, a: &Value, b: &Value) -> Result<bool, Error> {
    meter.work(4 + a.bytes().min(b.bytes()) / 32)?;
    Ok(match (a, b) {
        (Value::List(a), Value::List(b)) if a.items.len() == b.items.len() => match a.identity {
            Identity::Position => all_equal(meter, a.items.iter().zip(&b.items))?,
            _ => {
                let index = Index::of(meter, a)?;
                for item in &b.items {
                    match index.find(meter, &a.items, item)? {
                        Some(position) if equal(meter, &a.items[position], item)? => {}
                        _ => return Ok(false),
                    }
                }
                true
            }
        },
        (Value::Map(a), Value::Map(b)) if a.entries.len() == b.entries.len() => {
            all_equal(meter, a.entries.iter().zip(&b.entries).flat_map(|(a, b)| [(&a.0, &b.0), (&a.1, &b.1)]))?
        }
        (Value::Optional(Some(a)), Value::Optional(Some(b))) => equal(meter, a, b)?,
        (Value::Null, Value::Null) | (Value::Optional(None), Value::Optional(None)) => true,
        (Value::Type(a), Value::Type(b)) => a == b,
        (Value::Url(a), Value::Url(b)) => meter.work(a.length() / 32).map(|()| a == b)?,
        (Value::Ip(a), Value::Ip(b)) => a == b,
        (Value::Cidr(a), Value::Cidr(b)) => a == b,
        (Value::Quantity(a), Value::Quantity(b)) => a.value == b.value,
        (Value::Semver(a), Value::Semver(b)) => super::versions::order(meter, a, b)?.is_eq(),
        (Value::Format(a), Value::Format(b)) => a.name == b.name,
        (Value::Question(a), Value::Question(b)) => Arc::ptr_eq(a, b),
        (Value::Unreadable(a), Value::Unreadable(b)) => a == b,
        _ => a.order(b).is_some_and(|order| order.is_eq()),
    })
}

fn all_equal<'v>(meter: &mut Meter, pairs: impl Iterator<Item = (&'v Value, &'v Value)>) -> Result<bool, Error> {
    for (a, b) in pairs {
        if !equal(meter, a, b)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Where in `items` the first that equals `wanted` is.
pub(super) fn position<'v>(
    meter: &mut Meter,
    items: impl IntoIterator<Item = &'v Value>,
    wanted: &Value,
) -> Result<Option<usize>, Error> {
    for (index, item) in items.into_iter().enumerate() {
        if equal(meter, wanted, item)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// A set gains the items that it lacks. In a keyed list, an item replaces the one with its key.
pub(super) fn concatenate(meter: &mut Meter, a: &List, b: &List) -> Result<Value, Error> {
    meter.allocate_items(a.items.len() + b.items.len())?;
    let mut items = a.items.clone();
    if let Identity::Position = a.identity {
        items.extend_from_slice(&b.items);
    } else {
        let mut index = Index::of(meter, a)?;
        for item in &b.items {
            match index.find(meter, &items, item)? {
                Some(position) => items[position] = item.clone(),
                None => {
                    index.add(meter, item, items.len())?;
                    items.push(item.clone());
                }
            }
        }
    }
    Ok(List::of(items, a.identity.clone()))
}

/// The positions of a list's items, by the hash of what identifies each.
struct Index<'l> {
    identity: &'l Identity,
    positions: BTreeMap<u64, Vec<usize>>,
}

impl<'l> Index<'l> {
    fn of(meter: &mut Meter, list: &'l List) -> Result<Self, Error> {
        let mut index = Self { identity: &list.identity, positions: BTreeMap::new() };
        list.items.iter().enumerate().try_for_each(|(position, item)| index.add(meter, item, position))?;
        Ok(index)
    }

    fn key(&self, item: &Value) -> Value {
        match self.identity {
            Identity::Keys(names) => {
                Value::list(names.iter().map(|name| item.member(name).cloned().unwrap_or(Value::Null)).collect())
            }
            _ => item.clone(),
        }
    }

    fn add(&mut self, meter: &mut Meter, item: &Value, position: usize) -> Result<(), Error> {
        self.positions.entry(hash(meter, &self.key(item))?).or_default().push(position);
        Ok(())
    }

    fn find(&self, meter: &mut Meter, items: &[Value], item: &Value) -> Result<Option<usize>, Error> {
        let key = self.key(item);
        for &position in self.positions.get(&hash(meter, &key)?).into_iter().flatten() {
            if equal(meter, &self.key(&items[position]), &key)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }
}

/// The same for values that are equal, so it ignores the order of items.
fn hash(meter: &mut Meter, value: &Value) -> Result<u64, Error> {
    meter.work(32 + value.bytes() / 4)?;
    let mut hasher = DefaultHasher::new();
    let mut sum = |values: &mut dyn Iterator<Item = &Value>| {
        let mut total = 0u64;
        for value in values {
            total = total.wrapping_add(hash(meter, value)?);
        }
        Ok::<_, Error>(total)
    };
    match value {
        Value::String(text) => text.hash(&mut hasher),
        Value::Bytes(bytes) => bytes.hash(&mut hasher),
        Value::Int(number) | Value::Duration(number) => (*number as f64).to_bits().hash(&mut hasher),
        Value::Uint(number) => (*number as f64).to_bits().hash(&mut hasher),
        Value::Double(number) => (number + 0.0).to_bits().hash(&mut hasher),
        Value::Time(time) => time.nanos().hash(&mut hasher),
        Value::List(list) => sum(&mut list.items.iter())?.hash(&mut hasher),
        Value::Map(map) => sum(&mut map.entries.iter().map(|(_, value)| value))?.hash(&mut hasher),
        _ => {}
    }
    Ok(hasher.finish())
}
