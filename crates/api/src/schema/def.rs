//! How a schema is stored. Everything is a `Cow`, so that one layout serves as static data and as an owned value.

use std::{borrow::Cow, ops::BitOr};

use super::Type;

/// A set of types that refer to each other.
#[derive(Clone, Debug, Default)]
pub struct Schema {
    types: Cow<'static, [TypeDef]>,
}

/// The place of a type in the [`Schema`] that issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeId(pub(super) u32);

impl Schema {
    pub(super) const fn borrowed(types: &'static [TypeDef]) -> Self {
        Self { types: Cow::Borrowed(types) }
    }

    /// Adds a type whose parts are already in this schema.
    pub fn add(&mut self, form: Form) -> TypeId {
        self.types.to_mut().push(TypeDef { name: Cow::Borrowed(""), form });
        TypeId(self.types.len() as u32 - 1)
    }

    /// Copies a type of another schema, such as the built-in `ObjectMeta`, with all that it refers to.
    pub fn import(&mut self, ty: Type) -> TypeId {
        self.copy(ty, &mut Vec::new())
    }

    fn copy<'s>(&mut self, ty: Type<'s>, copied: &mut Vec<(&'s TypeDef, TypeId)>) -> TypeId {
        if let Some(&(_, id)) = copied.iter().find(|(def, _)| std::ptr::eq(*def, ty.def)) {
            return id;
        }
        let id = self.add(Form::Scalar(Shape::Any));
        copied.push((ty.def, id));
        let mut def = ty.def.clone();
        let parts: Vec<&mut TypeId> = match &mut def.form {
            Form::Scalar(_) | Form::Enum(_) => Vec::new(),
            Form::List(ListDef { element, .. }) | Form::Map { element, .. } => vec![element],
            Form::Struct(def) | Form::Union(def) => {
                def.fields.to_mut().iter_mut().map(|field| &mut field.ty).chain(&mut def.others).collect()
            }
            Form::Custom(def) => {
                let fields = def.members.fields.to_mut().iter_mut().map(|field| &mut field.ty);
                fields.chain(&mut def.members.others).chain(def.list.as_mut().map(|list| &mut list.element)).collect()
            }
        };
        for part in parts {
            *part = self.copy(ty.schema.get(*part), copied);
        }
        self.types.to_mut()[id.0 as usize] = def;
        id
    }

    /// # Panics
    /// May panic if `id` was issued by another schema.
    pub fn get(&self, id: TypeId) -> Type<'_> {
        Type { schema: self, def: &self.types[id.0 as usize] }
    }

    pub fn types(&self) -> impl Iterator<Item = Type<'_>> {
        self.types.iter().map(|def| Type { schema: self, def })
    }
}

/// What a type looks like in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Bool,
    Int32,
    Int64,
    Float,
    String,
    /// A string in base64.
    Bytes,
    /// An RFC 3339 string, to the second.
    Time,
    /// An RFC 3339 string, to the microsecond.
    MicroTime,
    Quantity,
    IntOrString,
    /// Any JSON at all.
    Any,
    List,
    Map,
    Struct,
    /// One of its fields, chosen by the JSON type of the value: the `JSONSchemaPropsOr*` types.
    Union,
}

#[derive(Clone, Debug)]
pub struct TypeDef {
    /// The name of its OpenAPI definition, or empty.
    pub name: Cow<'static, str>,
    pub form: Form,
}

#[derive(Clone, Debug)]
pub enum Form {
    /// Any shape but `List`, `Map`, `Struct` and `Union`.
    Scalar(Shape),
    Enum(Cow<'static, [Cow<'static, str>]>),
    List(ListDef),
    Map {
        element: TypeId,
        atomic: bool,
    },
    Struct(StructDef),
    Union(StructDef),
    Custom(Box<CustomDef>),
}

/// A type of a custom resource. No Go struct stands behind it, so empty values are kept, and it is for validation to
/// refuse a value of another shape.
#[derive(Clone, Debug)]
pub struct CustomDef {
    /// `Struct` for every object. `IntOrString` stands for any scalar.
    pub shape: Shape,
    /// Whether apply takes a value of any other shape too.
    pub is_untyped: bool,
    /// Apply takes the members that are not named if `others` is set. They are stored if that is a custom type too.
    pub members: StructDef,
    pub list: Option<ListDef>,
    pub preserves_unknown: bool,
    /// Whether it is an object with `apiVersion`, `kind` and `metadata`, which `members` then names.
    pub is_resource: bool,
    /// Whether a member that is `null` stays, because it may be null or has a default coming.
    pub keeps_null: bool,
}

/// How apply merges a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListType {
    Atomic,
    Set,
    Map,
}

#[derive(Clone, Debug)]
pub struct ListDef {
    pub element: TypeId,
    pub list_type: Option<ListType>,
    pub keys: Cow<'static, [Cow<'static, str>]>,
    /// Whether protobuf puts the items in a message of their own, as its field 1.
    pub wrapped: bool,
}

#[derive(Clone, Debug)]
pub struct StructDef {
    pub(super) fields: Cow<'static, [FieldDef]>,
    /// The indexes of `fields`, in the order of their names.
    pub(super) by_name: Cow<'static, [u32]>,
    /// The indexes of the fields that protobuf carries, in the order of their numbers.
    pub(super) by_number: &'static [u8],
    pub(super) others: Option<TypeId>,
    pub(super) atomic: bool,
}

impl StructDef {
    /// A struct that also keeps fields it does not name, if `others` gives them a type.
    pub fn new(fields: Vec<FieldDef>, others: Option<TypeId>, atomic: bool) -> Self {
        let mut by_name: Vec<u32> = (0..fields.len() as u32).collect();
        by_name.sort_by_key(|&index| &fields[index as usize].name);
        Self { fields: fields.into(), by_name: by_name.into(), by_number: &[], others, atomic }
    }
}

#[derive(Clone, Debug)]
pub struct FieldDef {
    pub name: Cow<'static, str>,
    pub ty: TypeId,
    pub flags: Flags,
    pub merge_key: Cow<'static, str>,
    /// JSON text, or empty.
    pub default: Cow<'static, str>,
    /// The protobuf numbers of the inlined structs that lead to the field, then its own, then zeros.
    pub(super) numbers: [u8; 3],
}

impl FieldDef {
    pub fn new(name: impl Into<Cow<'static, str>>, ty: TypeId, flags: Flags) -> Self {
        Self { name: name.into(), ty, flags, merge_key: "".into(), default: "".into(), numbers: [0; 3] }
    }
}

/// The yes-or-no facts about a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub(super) u16);

impl Flags {
    pub const REQUIRED: Self = Self(1);
    pub const POINTER: Self = Self(1 << 1);
    pub const OMIT_EMPTY: Self = Self(1 << 2);
    pub const OMIT_ZERO: Self = Self(1 << 3);
    pub const PATCH_MERGE: Self = Self(1 << 4);
    pub const PATCH_RETAIN_KEYS: Self = Self(1 << 5);
    pub const PATCH_REPLACE: Self = Self(1 << 6);
    pub const ATOMIC: Self = Self(1 << 7);
    pub const GRANULAR: Self = Self(1 << 8);

    pub const fn bits(self) -> u16 {
        self.0
    }

    pub(super) fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
