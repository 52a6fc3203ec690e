//! How the `cel` crate's evaluator sees our values: it tests booleans, loops over lists and maps, and carries the rest.

use std::any::Any;

use cel::{
    ExecutionError,
    common::{
        traits::{self, Indexer, Iterable},
        types::{CelBool, CelInt, CelList, DYN_TYPE, LIST_TYPE, MAP_TYPE, Type},
        value::{CowVal, StaticVal, Val},
    },
};

use crate::Value;

static TYPES: [Type; 3] = [LIST_TYPE, MAP_TYPE, DYN_TYPE];

pub(super) fn to_evaluator<'a, 'b>(value: Value) -> CowVal<'a, 'b> {
    match value {
        Value::Bool(flag) => CowVal::owned(CelBool::from(flag)),
        value => CowVal::owned(value),
    }
}

/// Beside booleans, the evaluator makes the indexes of a loop and the list of its results.
pub(super) fn from_evaluator(value: &dyn Val) -> Value {
    if let Some(own) = value.downcast_ref::<Value>() {
        own.clone()
    } else if let Some(flag) = value.downcast_ref::<CelBool>() {
        Value::Bool(**flag)
    } else if let Some(index) = value.downcast_ref::<CelInt>() {
        Value::Int(**index)
    } else {
        let items = value.downcast_ref::<CelList>().map_or(&[][..], CelList::inner);
        Value::list(items.iter().map(|item| from_evaluator(item.as_ref())).collect())
    }
}

impl StaticVal for Value {}

impl Val for Value {
    fn get_type(&self) -> &Type {
        match self {
            Self::List(_) => &TYPES[0],
            Self::Map(_) => &TYPES[1],
            _ => Self::cel_type(),
        }
    }

    fn cel_type() -> &'static Type {
        &TYPES[2]
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        matches!(self, Self::List(_) | Self::Map(_)).then_some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

/// A list's items or a map's keys, and how many have been given.
struct Cursor<'b>(&'b Value, usize);

impl<'b, 'v> traits::Iterator<'b, 'v> for Cursor<'b> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'v)> {
        let next = match self.0 {
            Value::Map(map) => &map.entries.get(self.1)?.0,
            other => other.items().get(self.1)?,
        };
        self.1 += 1;
        Some(next)
    }
}

impl Iterable for Value {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b>
    where
        Self: 'v,
    {
        Box::new(Cursor(self, 0))
    }
}

/// Gives a loop the value of each key.
impl Indexer for Value {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let key = from_evaluator(key);
        let found = if let Self::Map(map) = self { map.stored(&key) } else { None };
        found.map(|value| CowVal::Borrowed(value)).ok_or_else(|| ExecutionError::InternalError(key.missing()))
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}
