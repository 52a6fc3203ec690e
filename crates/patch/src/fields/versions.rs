//! Owners who wrote through another version of the kind, which may have other names for the same fields.
//!
//! [`Manager::update`] and [`Manager::apply`] know them by the paths that both versions have. These steps add the rest. The
//! caller converts the objects, and gives each step the manager with the type and the version that its objects are in.

use serde_json::Value;

use super::diff::Diff;
use super::node::Node;
use super::owners::{Operation, Owners};
use super::set::FieldSet;
use super::{Manager, merge};
use crate::Error;

impl Manager<'_> {
    /// `live` without what this manager alone has applied, if it did so through this version.
    pub fn withdrawn(&self, live: &Value) -> Option<Value> {
        let mut owners = Owners::read(live)?;
        let own = owners.take(&self.as_owner(Operation::Apply));
        let (_, applied) = own.filter(|(owner, _)| owner.api_version == self.api_version)?;
        let (mut owned, mut rest) = (FieldSet::default(), live.clone());
        owners.0.iter().for_each(|(_, fields)| owned.add(fields));
        merge::prune(Node::root(self.ty), &mut rest, &applied, &owned);
        Some(rest)
    }

    /// Has `live` count as applied by this manager whatever `with` has and `without` lacks.
    pub fn recall(&self, live: &mut Value, with: &Value, without: &Value) {
        let Some(mut owners) = Owners::read(live) else { return };
        let Some((owner, mut applied)) = owners.take(&self.as_owner(Operation::Apply)) else { return };
        let Diff { changed, removed } = self.diff(with, without);
        [changed, removed].iter().for_each(|fields| applied.add(fields));
        owners.grant(owner, applied);
        owners.write(live);
    }

    /// Takes from this version's owners what the write changes, in the record that `written` has. Without `force`, that is
    /// a conflict.
    pub fn dispossess(&self, written: &mut Value, [live, new]: [&Value; 2], force: bool) -> Result<(), Error> {
        let all = Owners::read(written).unwrap_or_default().0;
        let (concerned, others) = all.into_iter().partition(|(owner, _)| owner.api_version == self.api_version);
        let (mut owners, Diff { changed, removed }) = (Owners(concerned), self.diff(live, new));
        if owners.0.is_empty() {
            return Ok(());
        }
        if !force {
            self.refuse_conflicts(&owners, live, changed.clone())?;
        }
        owners.revoke(&changed);
        owners.revoke(&removed);
        owners.0.extend::<Vec<_>>(others);
        owners.write(written);
        Ok(())
    }
}
