//! A schema's nodes as the types by which objects are pruned, encoded and applied.

use coracle_api::schema::{self, CustomDef, FieldDef, Flags, Form, ListDef, Schema, Shape, StructDef, TypeId};

use super::node::{Node, RESOURCE_FIELDS, Sort};

/// Gives each node its type.
pub(super) fn build(root: &mut Node) -> Schema {
    let mut types = Schema::default();
    let any = types.add(Form::Scalar(Shape::Any));
    let metadata = schema::builtin("v1", "ConfigMap").and_then(|ty| ty.member("metadata"));
    let metadata = metadata.map_or(any, |ty| types.import(ty));
    let mut open = |shape, is_untyped| {
        let members = StructDef::new(Vec::new(), Some(any), false);
        let (list, preserves_unknown, is_resource, keeps_null) = (None, false, false, true);
        let def = CustomDef { shape, is_untyped, members, list, preserves_unknown, is_resource, keeps_null };
        types.add(Form::Custom(Box::new(def)))
    };
    let (text, undescribed) = (open(Shape::String, false), open(Shape::Struct, true));
    let mut builder = Builder { types, any, metadata, text, undescribed, leaves: Vec::new() };
    builder.add(root, true, false);
    builder.types
}

struct Builder {
    types: Schema,
    any: TypeId,
    metadata: TypeId,
    text: TypeId,
    /// A value that is kept, while the members of any object in it are not.
    undescribed: TypeId,
    /// Most nodes have none below them, and share a few types.
    leaves: Vec<(Leaf, TypeId)>,
}

/// All that tells the types of such nodes apart.
type Leaf = (Shape, Option<TypeId>, [bool; 4]);

impl Builder {
    /// To apply, though not to pruning, every object below one that preserves unknown fields `is_open`.
    fn add(&mut self, node: &mut Node, is_root: bool, is_open: bool) -> TypeId {
        let is_open = is_open || node.preserves_unknown;
        let mut fields = Vec::with_capacity(node.properties.len());
        for (name, property) in &mut node.properties {
            let mut field = FieldDef::new(name.to_string(), self.add(property, false, is_open), Flags::default());
            // Only the keys of a list need theirs.
            if let Some(default) = property.default.as_ref().filter(|value| !value.is_object() && !value.is_array()) {
                field.default = default.to_string().into();
            }
            fields.push(field);
        }
        if node.is_resource {
            self.make_resource(node, &mut fields, is_root);
        }
        let others = match (&mut node.additional, node.allows_additional) {
            (Some(additional), _) => Some(self.add(additional, false, is_open)),
            (None, Some(_)) => Some(self.undescribed),
            (None, None) => (is_open || fields.is_empty()).then_some(self.any),
        };
        let list = node.items.as_mut().map(|items| ListDef {
            element: self.add(items, false, is_open),
            list_type: Some(node.list_type),
            keys: node.list_keys.iter().map(|key| key.to_string().into()).collect(),
            wrapped: false,
        });
        let is_leaf = fields.is_empty() && list.is_none();
        let def = CustomDef {
            shape: match node.sort {
                Sort::Any if list.is_some() => Shape::List,
                Sort::Array => Shape::List,
                Sort::Any | Sort::IntOrString | Sort::Object => Shape::Struct,
                Sort::Boolean => Shape::Bool,
                Sort::Integer | Sort::Number => Shape::Float,
                Sort::String if matches!(&*node.format, "" | "byte") => Shape::String,
                Sort::String => Shape::IntOrString,
            },
            is_untyped: matches!(node.sort, Sort::Any | Sort::IntOrString),
            members: StructDef::new(fields, others, node.is_atomic),
            list,
            preserves_unknown: node.preserves_unknown,
            is_resource: node.is_resource,
            keeps_null: node.nullable || node.default.is_some(),
        };
        let leaf = (def.shape, others, [def.is_untyped, def.preserves_unknown, def.keeps_null, node.is_atomic]);
        if let Some((_, id)) = self.leaves.iter().find(|(known, _)| is_leaf && *known == leaf) {
            return *node.ty.insert(*id);
        }
        let id = self.types.add(Form::Custom(Box::new(def)));
        // Maps of different values would make the list as long as the schema.
        self.leaves.extend((is_leaf && node.additional.is_none()).then_some((leaf, id)));
        *node.ty.insert(id)
    }

    /// Puts the three fields of a resource first, with their usual types.
    fn make_resource(&self, node: &mut Node, fields: &mut Vec<FieldDef>, is_root: bool) {
        let usual = RESOURCE_FIELDS.map(|name| match (name, node.property(name)) {
            ("metadata", _) if is_root => FieldDef::new(name, self.metadata, Flags::REQUIRED),
            ("metadata", Some(own)) if !own.nullable => FieldDef::new(name, self.metadata, Flags::OMIT_EMPTY),
            ("metadata", _) => FieldDef::new(name, self.metadata, Flags::default()),
            (_, own) => FieldDef::new(name, own.and_then(|own| own.ty).unwrap_or(self.text), Flags::default()),
        });
        fields.retain(|field| !RESOURCE_FIELDS.contains(&&*field.name));
        fields.splice(0..0, usual);
        // The schema of `metadata` says nothing of what is kept there.
        node.properties.iter_mut().filter(|(name, _)| &**name == "metadata").for_each(|(_, node)| forget(node));
    }
}

fn forget(node: &mut Node) {
    node.ty = None;
    let inner = node.items.iter_mut().chain(&mut node.additional).map(|node| &mut **node);
    inner.chain(node.properties.iter_mut().map(|(_, node)| node)).for_each(forget);
}
