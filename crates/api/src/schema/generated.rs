use super::TypeDef;
pub(super) static TYPES: [TypeDef; 0] = [];
pub(super) static KINDS: [(&str, &str, u32); 0] = [];
