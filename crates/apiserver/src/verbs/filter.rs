//! The label and field selectors of a list or a watch, bound to one resource's index.

use std::sync::Arc;

use coracle_api::selector::{FieldSelector, Selector};

use super::Call;
use crate::cache::{Anchor, Field, Object};
use crate::error::Error;
use crate::http::query::Query;

pub struct Filter {
    labels: Selector,
    /// Each field with a value, and whether the field must differ from it.
    terms: Vec<(Field, String, bool)>,
}

impl Filter {
    pub fn new(call: &Call, query: &Query) -> Result<Self, Error> {
        let labels = query.text("labelSelector").parse().map_err(Error::bad_request)?;
        let fields: FieldSelector = query.text("fieldSelector").parse().map_err(Error::bad_request)?;
        let mut terms = Vec::new();
        for term in fields.terms {
            let field = match &*term.field {
                "metadata.name" => Field::Name,
                // Upstream's cluster-scoped kinds take it only if they have no fields of their own.
                "metadata.namespace"
                    if call.resource().namespaced
                        || call.served.family.is_none() && call.resource().strategy.selectable_fields().is_empty() =>
                {
                    Field::Namespace
                }
                name => {
                    let position = call.resource().strategy.selectable_fields().iter().position(|own| own == name);
                    Field::Own(
                        position.ok_or_else(|| Error::bad_request(format!("field label not supported: {name}")))?,
                    )
                }
            };
            terms.push((field, term.value, term.negated));
        }
        for (field, value) in [(Field::Namespace, call.namespace), (Field::Name, call.name)] {
            terms.extend((!value.is_empty()).then(|| (field, value.to_owned(), false)));
        }
        Ok(Self { labels, terms })
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.terms.iter().all(|(field, value, negated)| (object.field(*field) == value) != *negated)
            && self.labels.matches_with(|key| object.label(key))
    }

    /// Whether an object's key allows a match. That is the same in every version.
    pub fn may_match(&self, stored: &Object) -> bool {
        let mut by_key = self.terms.iter().filter(|(field, ..)| !matches!(field, Field::Own(_)));
        by_key.all(|(field, value, negated)| (stored.field(*field) == value) != *negated)
    }

    /// Whether it looks at more than an object's key.
    pub fn reads_content(&self) -> bool {
        !self.labels.is_everything() || self.terms.iter().any(|(field, ..)| matches!(field, Field::Own(_)))
    }

    /// Those of `stored` that match, as the call's resource shows them.
    pub async fn select(&self, call: &Call<'_>, mut stored: Vec<Arc<Object>>) -> Result<Vec<Arc<Object>>, Error> {
        if !call.served.is_plain() {
            stored.retain(|object| self.may_match(object));
            Box::pin(call.served.show_all(&call.server.outbound, &mut stored)).await?;
        }
        stored.retain(|object| self.matches(object));
        Ok(stored)
    }

    /// Whether it takes everything in its namespace.
    pub fn is_everything(&self) -> bool {
        self.labels.is_everything()
            && self.terms.iter().all(|&(field, _, negated)| field == Field::Namespace && !negated)
    }

    /// The narrowest field that it pins. A view's own fields are not those of the stored objects, so they do not count.
    pub fn anchor(&self, is_view: bool) -> Option<Anchor> {
        let pinned =
            self.terms.iter().filter(|(field, _, negated)| !(*negated || is_view && matches!(field, Field::Own(_))));
        pinned.max_by_key(|(field, ..)| field).map(|(field, value, _)| (*field, value.clone()))
    }
}
