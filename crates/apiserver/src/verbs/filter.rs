//! The label and field selectors of a list or a watch, bound to one resource's index.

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
                    if call.resource().namespaced || call.resource().strategy.selectable_fields().is_empty() =>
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
