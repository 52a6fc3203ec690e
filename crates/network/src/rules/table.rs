//! What Services and policies want in the table, and how the kernel's copy must change to match. Pure.
//!
//! Names, keys and definitions are in nft's language. They are made of addresses and numbers, never of a user's text.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

/// The table, in the family `ip`, of all parts in a node's process.
pub const TABLE: &str = "coracle";
/// That of a proxy in a process of its own, since a table has one writer.
pub const PROXY_TABLE: &str = "coracle-proxy";

pub type Text = Arc<str>;

/// In the order in which they must be made: rules name sets, and elements name chains.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// A set or a map. Its name decides its declaration, which never changes.
    Set(Text),
    /// Defined by its rules, one on each line.
    Chain(Text),
    /// A key in a set. In a map, it is defined by its value.
    Element(Text, Text),
}

/// Items with their definitions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents(pub BTreeMap<Item, Text>);

impl Contents {
    pub fn set(&mut self, name: &str, declaration: &str) {
        self.0.insert(Item::Set(name.into()), declaration.into());
    }

    pub fn chain(&mut self, name: &str, rules: &[String]) {
        self.0.insert(Item::Chain(name.into()), rules.join("\n").into());
    }

    pub fn member(&mut self, set: &str, key: impl Display) {
        self.0.insert(Item::Element(set.into(), key.to_string().into()), Text::default());
    }

    pub fn entry(&mut self, map: &str, key: impl Display, value: impl Display) {
        self.0.insert(Item::Element(map.into(), key.to_string().into()), value.to_string().into());
    }
}

/// Several owners may want one item: a pod is behind two Services, or an address passes from one to the next. The item
/// then stays while any wants it, as the first by name defines it.
#[derive(Default)]
pub struct Table {
    claims: BTreeMap<(Item, Text), Text>,
    items: BTreeMap<Text, Vec<Item>>,
    /// For each item touched since the last [`Table::take_change`], the definition that it had then.
    touched: BTreeMap<Item, Option<Text>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Change {
    /// Each with whether it is about to be defined anew.
    remove: Vec<(Item, bool)>,
    add: Vec<(Item, Text)>,
}

impl Table {
    /// Replaces all that one owner wants. The cost follows that owner's size, not the table's.
    pub fn set(&mut self, owner: &str, Contents(contents): Contents) {
        let (owner, old) = self.items.remove_entry(owner).unwrap_or_else(|| (owner.into(), Vec::new()));
        for item in old.iter().chain(contents.keys()) {
            let definition = self.get(item);
            self.touched.entry(item.clone()).or_insert(definition);
        }
        for item in old {
            self.claims.remove(&(item, owner.clone()));
        }
        if !contents.is_empty() {
            self.items.insert(owner.clone(), contents.keys().cloned().collect());
        }
        self.claims.extend(contents.into_iter().map(|(item, definition)| ((item, owner.clone()), definition)));
    }

    fn get(&self, item: &Item) -> Option<Text> {
        let ((first, _), definition) = self.claims.range((item.clone(), Text::default())..).next()?;
        (first == item).then(|| definition.clone())
    }

    /// What differs from the last time that this was called.
    pub fn take_change(&mut self) -> Change {
        let mut change = Change::default();
        for (item, before) in std::mem::take(&mut self.touched) {
            let after = self.get(&item);
            if before != after {
                change.remove.extend(before.map(|_| (item.clone(), after.is_some())));
                change.add.extend(after.map(|definition| (item, definition)));
            }
        }
        change
    }

    /// The change that fills an empty table.
    pub fn contents(&self) -> Change {
        let mut add: Vec<_> = self.claims.iter().map(|((item, _), text)| (item.clone(), text.clone())).collect();
        add.dedup_by(|(later, _), (first, _)| later == first);
        Change { remove: Vec::new(), add }
    }
}

impl Change {
    /// As nft reads it.
    pub fn script(&self, table: &str) -> impl Display {
        fmt::from_fn(move |out| self.write(out, table))
    }

    fn write(&self, out: &mut Formatter<'_>, table: &str) -> fmt::Result {
        // Nothing can go while something else names it, or be named before it is there.
        elements(out, table, "delete", self.remove.iter().map(|(item, _)| (item, "")))?;
        for (item, _) in &self.remove {
            if let Item::Chain(name) = item {
                writeln!(out, "flush chain ip {table} {name}")?;
            }
        }
        for (item, _) in self.remove.iter().filter(|(_, stays)| !stays) {
            match item {
                Item::Set(name) => writeln!(out, "delete set ip {table} {name}")?,
                Item::Chain(name) => writeln!(out, "delete chain ip {table} {name}")?,
                Item::Element(..) => {}
            }
        }
        for (item, definition) in &self.add {
            match item {
                Item::Set(name) => {
                    let kind = if definition.contains(" : ") { "map" } else { "set" };
                    writeln!(out, "add {kind} ip {table} {name} {{ {definition}; }}")?;
                }
                Item::Chain(name) => writeln!(out, "add chain ip {table} {name}")?,
                Item::Element(..) => {}
            }
        }
        for (item, rules) in &self.add {
            if let Item::Chain(name) = item {
                rules.lines().try_for_each(|rule| writeln!(out, "add rule ip {table} {name} {rule}"))?;
            }
        }
        elements(out, table, "add", self.add.iter().map(|(item, value)| (item, &**value)))
    }
}

/// One command for each set, which nft reads much faster than one for each element.
fn elements<'a>(
    out: &mut Formatter<'_>,
    table: &str,
    verb: &str,
    items: impl Iterator<Item = (&'a Item, &'a str)>,
) -> fmt::Result {
    let element = |(item, value): (&'a Item, _)| match item {
        Item::Element(set, key) => Some((set, key, value)),
        Item::Set(_) | Item::Chain(_) => None,
    };
    for elements in Vec::from_iter(items.filter_map(element)).chunk_by(|a, b| a.0 == b.0) {
        writeln!(out, "{verb} element ip {table} {} {{", elements[0].0)?;
        for (_, key, value) in elements {
            writeln!(out, "{key}{}{value},", if value.is_empty() { "" } else { " : " })?;
        }
        writeln!(out, "}}")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_script_frees_what_it_deletes_and_makes_what_it_names() {
        let version = |number: u8| {
            let mut contents = Contents::default();
            contents.set(&format!("s{number}"), "type ipv4_addr");
            contents.chain(&format!("c{number}"), &[format!("ip saddr @s{number} drop")]);
            contents.chain("kept", &[format!("jump c{number}")]);
            contents.entry("map", "key", format!("goto c{number}"));
            contents
        };
        let mut table = Table::default();
        table.set("owner", version(1));
        table.take_change();
        table.set("owner", version(2));
        assert_eq!(
            table.take_change().script(TABLE).to_string().replace(" ip coracle", "").replace('\n', "|"),
            "delete element map {|key,|}|flush chain c1|flush chain kept|delete set s1|delete chain c1|\
             add set s2 { type ipv4_addr; }|add chain c2|add chain kept|add rule c2 ip saddr @s2 drop|\
             add rule kept jump c2|add element map {|key : goto c2,|}|"
        );
        assert_eq!(table.take_change().script(TABLE).to_string(), "");
    }

    fn contents() -> impl Strategy<Value = BTreeMap<Item, Text>> {
        btree_map("[0-5]".prop_map(|name| Item::Chain(name.into())), "[xyz]".prop_map(Text::from), 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn small_changes_lead_where_a_rewrite_would(batches in vec(vec(("[abc]", contents()), 0..4), 0..12)) {
            let (mut table, mut kernel, mut owners) = (Table::default(), BTreeMap::new(), BTreeMap::new());
            for batch in batches {
                for (name, contents) in batch {
                    table.set(&name, Contents(contents.clone()));
                    owners.insert(name, contents);
                }
                let (change, before) = (table.take_change(), kernel.clone());
                // The kernel refuses to remove what it lacks, and to add over what it has.
                for (item, _) in change.remove {
                    prop_assert!(kernel.remove(&item).is_some());
                }
                for (item, definition) in change.add {
                    prop_assert_ne!(before.get(&item), Some(&definition), "an item was rewritten for nothing");
                    prop_assert!(kernel.insert(item, definition).is_none());
                }
                let first_wins: BTreeMap<_, _> = owners.values().rev().flat_map(BTreeMap::clone).collect();
                prop_assert_eq!(&kernel, &first_wins);
                prop_assert_eq!(table.contents().add, Vec::from_iter(first_wins));
            }
        }
    }
}
