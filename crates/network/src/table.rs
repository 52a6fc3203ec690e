//! The elements of all Services together, and how the kernel's copy must change to match. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::elements::{Elements, Key, Value};

/// A Service's namespace and name.
pub type Owner = Arc<str>;

/// Several Services may want one key: a pod is behind two of them, or an address passes from one to the next. The key
/// then stays while any wants it, with the value of the first by name.
#[derive(Default)]
pub struct Table {
    claims: BTreeMap<(Key, Owner), Value>,
    keys: BTreeMap<Owner, Vec<Key>>,
    /// For each key touched since the last [`Table::take_change`], the value that it had then.
    touched: BTreeMap<Key, Option<Value>>,
}

/// A key whose value changes is in both lists. Removals come first.
#[derive(Debug, Default, PartialEq)]
pub struct Change {
    pub remove: Vec<Key>,
    pub add: Vec<(Key, Value)>,
}

impl Table {
    /// Replaces all that one Service wants. The cost follows that Service's size, not the table's.
    pub fn set(&mut self, owner: Owner, elements: Elements) {
        let old = self.keys.remove(&owner).unwrap_or_default();
        for &key in old.iter().chain(elements.keys()) {
            let value = self.get(key);
            self.touched.entry(key).or_insert(value);
        }
        for key in old {
            self.claims.remove(&(key, owner.clone()));
        }
        if !elements.is_empty() {
            self.keys.insert(owner.clone(), elements.keys().copied().collect());
        }
        self.claims.extend(elements.into_iter().map(|(key, value)| ((key, owner.clone()), value)));
    }

    fn get(&self, key: Key) -> Option<Value> {
        let ((first, _), value) = self.claims.range((key, Owner::default())..).next()?;
        (*first == key).then_some(*value)
    }

    /// What differs from the last time that this was called.
    pub fn take_change(&mut self) -> Change {
        let mut change = Change::default();
        for (key, before) in std::mem::take(&mut self.touched) {
            let after = self.get(key);
            if before != after {
                change.remove.extend(before.map(|_| key));
                change.add.extend(after.map(|value| (key, value)));
            }
        }
        change
    }

    /// The change that fills an empty table.
    pub fn contents(&self) -> Change {
        let mut add: Vec<_> = self.claims.iter().map(|((key, _), value)| (*key, *value)).collect();
        add.dedup_by_key(|(key, _)| *key);
        Change { remove: Vec::new(), add }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    fn elements() -> impl Strategy<Value = Elements> {
        btree_map((0..6_u32).prop_map(|n| Key::Hairpin(n.into())), (0..3_usize).prop_map(Value::Pick), 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn small_changes_lead_where_a_rewrite_would(batches in vec(vec(("[abc]", elements()), 0..4), 0..12)) {
            let (mut table, mut kernel, mut services) = (Table::default(), Elements::new(), BTreeMap::new());
            for batch in batches {
                for (name, elements) in batch {
                    table.set(name.as_str().into(), elements.clone());
                    services.insert(name, elements);
                }
                let (change, before) = (table.take_change(), kernel.clone());
                // The kernel refuses to remove what it lacks, and to add over what it has.
                for key in change.remove {
                    prop_assert!(kernel.remove(&key).is_some());
                }
                for (key, value) in change.add {
                    prop_assert!(kernel.insert(key, value).is_none());
                    prop_assert_ne!(before.get(&key), Some(&value), "an element was rewritten for nothing");
                }
                let first_wins: Elements = services.values().rev().flat_map(Elements::clone).collect();
                prop_assert_eq!(&kernel, &first_wins);
                prop_assert_eq!(table.contents().add, Vec::from_iter(first_wins));
            }
        }
    }
}
