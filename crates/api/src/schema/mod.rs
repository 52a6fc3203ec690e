//! What each field of a kind is: the one description behind pruning, codecs, patches and OpenAPI.
//!
//! A [`Schema`] is a flat list of [`TypeDef`]s that refer to each other by index. The built-in one is static data; a
//! custom resource builds its own with [`Schema::add`]. Readers walk either with the cursors [`Type`] and [`Field`].

mod def;
#[rustfmt::skip]
mod generated;

use std::{borrow::Cow, fmt};

use serde_json::Value;

pub use def::{CustomDef, FieldDef, Flags, Form, ListDef, ListType, Schema, Shape, StructDef, TypeDef, TypeId};

static BUILTIN: Schema = Schema::borrowed(&generated::TYPES);

const META_VERSION: &str = "meta.k8s.io/v1";

/// The type of a built-in kind. `Status`, `DeleteOptions` and the other meta kinds are found under every `api_version`.
pub fn builtin(api_version: &str, kind: &str) -> Option<Type<'static>> {
    let find = |api_version| generated::KINDS.binary_search_by_key(&(api_version, kind), |row| (row.0, row.1));
    let row = find(api_version).or_else(|_| find(META_VERSION)).ok()?;
    Some(BUILTIN.get(TypeId(generated::KINDS[row].2)))
}

/// Every built-in kind, as its `apiVersion`, its name and its type.
pub fn kinds() -> impl Iterator<Item = (&'static str, &'static str, Type<'static>)> {
    generated::KINDS.iter().map(|&(api_version, kind, id)| (api_version, kind, BUILTIN.get(TypeId(id))))
}

/// Every built-in type that has an OpenAPI definition of its own: the structs, and `Time`, `Quantity` and the like.
pub fn definitions() -> impl Iterator<Item = Type<'static>> {
    BUILTIN.types().filter(|ty| ty.name().is_some())
}

/// The built-in type with an OpenAPI name such as `io.k8s.api.core.v1.PodSpec`.
pub fn definition(name: &str) -> Option<Type<'static>> {
    definitions().find(|ty| ty.name() == Some(name))
}

/// A type within a schema.
#[derive(Clone, Copy)]
pub struct Type<'s> {
    schema: &'s Schema,
    def: &'s TypeDef,
}

impl<'s> Type<'s> {
    pub fn shape(self) -> Shape {
        match &self.def.form {
            Form::Scalar(shape) => *shape,
            Form::Custom(def) => def.shape,
            Form::Enum(_) => Shape::String,
            Form::List(_) => Shape::List,
            Form::Map { .. } => Shape::Map,
            Form::Struct(_) => Shape::Struct,
            Form::Union(_) => Shape::Union,
        }
    }

    /// The name of its OpenAPI definition, if it has one of its own.
    pub fn name(self) -> Option<&'s str> {
        non_empty(&self.def.name)
    }

    pub fn field(self, name: &str) -> Option<Field<'s>> {
        self.position(name).map(|index| self.field_at(index))
    }

    /// A struct's fields in Go's order, with inlined structs flattened; a union's alternatives; otherwise nothing.
    pub fn fields(self) -> impl ExactSizeIterator<Item = Field<'s>> + DoubleEndedIterator + Clone {
        self.field_defs().iter().map(move |def| Field { schema: self.schema, def })
    }

    /// The type of a list's items, of a map's values, or of the fields that an open struct does not name.
    pub fn element(self) -> Option<Type<'s>> {
        match &self.def.form {
            Form::List(ListDef { element, .. }) | Form::Map { element, .. } => Some(self.schema.get(*element)),
            Form::Custom(def) if def.shape == Shape::List => self.items(),
            _ => self.others(),
        }
    }

    pub(crate) fn items(self) -> Option<Type<'s>> {
        self.list().map(|list| self.schema.get(list.element))
    }

    pub(crate) fn others(self) -> Option<Type<'s>> {
        self.members()?.others.map(|others| self.schema.get(others))
    }

    pub(crate) fn custom(self) -> Option<&'s CustomDef> {
        if let Form::Custom(def) = &self.def.form { Some(def) } else { None }
    }

    /// The type of the member `name` of a struct or a map.
    pub fn member(self, name: &str) -> Option<Type<'s>> {
        match self.shape() {
            Shape::Struct | Shape::Map => self.field(name).map(Field::ty).or_else(|| self.element()),
            _ => None,
        }
    }

    /// The values that OpenAPI lists for a string. Empty if it lists none.
    pub fn enum_values(self) -> impl ExactSizeIterator<Item = &'s str> {
        let values: &[Cow<str>] = if let Form::Enum(values) = &self.def.form { values } else { &[] };
        values.iter().map(|value| &**value)
    }

    /// A list's declared `x-kubernetes-list-type`.
    pub fn list_type(self) -> Option<ListType> {
        self.list()?.list_type
    }

    /// A list's `x-kubernetes-list-map-keys`. A key's default is the [`Field::default`] of that field of the element.
    pub fn list_keys(self) -> impl ExactSizeIterator<Item = &'s str> + Clone {
        self.list().map_or(&[][..], |list| &list.keys).iter().map(|key| &**key)
    }

    /// Whether this struct or map is declared `x-kubernetes-map-type: atomic`. See also [`Field::is_atomic`].
    pub fn is_atomic(self) -> bool {
        matches!(self.def.form, Form::Map { atomic: true, .. }) || self.members().is_some_and(|def| def.atomic)
    }

    /// Whether it is a custom resource's, and may neither be `null` nor has a default to take the place of one.
    pub fn refuses_null(self) -> bool {
        self.custom().is_some_and(|def| !def.keeps_null)
    }

    /// The field of a union that `value` fills.
    pub fn alternative(self, value: &Value) -> Option<Field<'s>> {
        self.fields().find(|field| {
            matches!(
                (field.ty().shape(), value),
                (Shape::Struct, Value::Object(_)) | (Shape::List, Value::Array(_)) | (Shape::Bool, Value::Bool(_))
            )
        })
    }

    /// The fields that protobuf carries, by number.
    pub(crate) fn wire_fields(self) -> impl ExactSizeIterator<Item = Field<'s>> {
        self.members().map_or(&[][..], |def| def.by_number).iter().map(move |&index| self.field_at(index.into()))
    }

    /// What `number` stands for in this struct's message, or in the one that is inlined under the numbers `outer`.
    pub(crate) fn wire_member(self, outer: &[u8], number: u64) -> Option<WireMember<'s>> {
        let StructDef { fields, by_number, .. } = self.members()?;
        let (mut wanted, length) = ([0; 3], outer.len() + 1);
        wanted[..outer.len()].copy_from_slice(outer);
        wanted[outer.len()] = u8::try_from(number).ok().filter(|&number| number != 0)?;
        let rank = by_number.partition_point(|&index| fields[usize::from(index)].numbers < wanted);
        let field = self.field_at((*by_number.get(rank)?).into());
        let numbers = &field.def.numbers;
        let member =
            if *numbers == wanted { WireMember::Field(field) } else { WireMember::Inlined(&numbers[..length]) };
        (numbers[..length] == wanted[..length]).then_some(member)
    }

    pub(crate) fn is_wrapped(self) -> bool {
        self.list().is_some_and(|list| list.wrapped)
    }

    /// Where `name` stands among [`Type::fields`].
    pub(crate) fn position(self, name: &str) -> Option<usize> {
        let StructDef { fields, by_name, .. } = self.members()?;
        // Most names differ in their first letter, which a loop sees sooner than a call of `memcmp` does.
        let rank = by_name.binary_search_by(|&index| fields[index as usize].name.bytes().cmp(name.bytes())).ok()?;
        Some(by_name[rank] as usize)
    }

    pub(crate) fn field_at(self, index: usize) -> Field<'s> {
        Field { schema: self.schema, def: &self.field_defs()[index] }
    }

    fn field_defs(self) -> &'s [FieldDef] {
        self.members().map_or(&[], |def| &def.fields)
    }

    fn members(self) -> Option<&'s StructDef> {
        match &self.def.form {
            Form::Struct(def) | Form::Union(def) => Some(def),
            Form::Custom(def) => Some(&def.members),
            _ => None,
        }
    }

    fn list(self) -> Option<&'s ListDef> {
        if let Form::List(def) = &self.def.form { Some(def) } else { self.custom()?.list.as_ref() }
    }
}

impl fmt::Debug for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => self.shape().fmt(f),
        }
    }
}

pub(crate) enum WireMember<'s> {
    Field(Field<'s>),
    /// An inlined struct, and the numbers that lead to it.
    Inlined(&'s [u8]),
}

/// A field of a struct.
#[derive(Clone, Copy)]
pub struct Field<'s> {
    schema: &'s Schema,
    def: &'s FieldDef,
}

impl<'s> Field<'s> {
    /// Its name in JSON.
    pub fn name(self) -> &'s str {
        &self.def.name
    }

    pub fn ty(self) -> Type<'s> {
        self.schema.get(self.def.ty)
    }

    /// Whether OpenAPI lists it as required. Validation has its own opinion.
    pub fn is_required(self) -> bool {
        self.def.flags.has(Flags::REQUIRED)
    }

    /// Whether Go tells its absence from its zero value.
    pub fn is_pointer(self) -> bool {
        self.def.flags.has(Flags::POINTER)
    }

    pub fn omits_empty(self) -> bool {
        self.def.flags.has(Flags::OMIT_EMPTY)
    }

    pub fn omits_zero(self) -> bool {
        self.def.flags.has(Flags::OMIT_ZERO)
    }

    /// Its `default` in OpenAPI, which is also what a list key counts as when an item leaves it out.
    pub fn default(self) -> Option<Value> {
        serde_json::from_str(non_empty(&self.def.default)?).ok()
    }

    /// Whether a strategic merge patch merges this list instead of replacing it.
    pub fn patch_merges(self) -> bool {
        self.def.flags.has(Flags::PATCH_MERGE)
    }

    fn patch_retains_keys(self) -> bool {
        self.def.flags.has(Flags::PATCH_RETAIN_KEYS)
    }

    pub fn patch_replaces(self) -> bool {
        self.def.flags.has(Flags::PATCH_REPLACE)
    }

    /// Its `x-kubernetes-patch-strategy`.
    pub fn patch_strategy(self) -> Option<&'static str> {
        match (self.patch_merges(), self.patch_retains_keys()) {
            (true, true) => Some("merge,retainKeys"),
            (true, false) => Some("merge"),
            (false, true) => Some("retainKeys"),
            (false, false) => self.patch_replaces().then_some("replace"),
        }
    }

    /// The field by which a strategic merge patch pairs up the items of this list.
    pub fn merge_key(self) -> Option<&'s str> {
        non_empty(&self.def.merge_key)
    }

    /// The `x-kubernetes-map-type` declared on the field itself, which overrides that of its type.
    pub fn map_type(self) -> Option<&'static str> {
        let granular = self.def.flags.has(Flags::GRANULAR).then_some("granular");
        self.def.flags.has(Flags::ATOMIC).then_some("atomic").or(granular)
    }

    /// Whether apply treats the struct or map in this field as one value.
    pub fn is_atomic(self) -> bool {
        self.def.flags.has(Flags::ATOMIC) || self.ty().is_atomic() && !self.def.flags.has(Flags::GRANULAR)
    }

    /// The protobuf numbers of the inlined structs around the field, and its own.
    pub(crate) fn wire_path(self) -> (&'s [u8], u8) {
        let own = self.def.numbers.iter().rposition(|&number| number != 0).unwrap_or(0);
        (&self.def.numbers[..own], self.def.numbers[own])
    }
}

impl fmt::Debug for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {:?}", self.name(), self.ty())
    }
}

fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
