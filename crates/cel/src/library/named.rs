//! The named formats, which say what is wrong with a string.

use coracle_api::name;

use super::{Row, of};
use crate::{
    Value::{self, String as Text},
    formats::{is_base64, is_date, is_time, is_uri, uuid},
};

#[derive(Debug)]
pub struct Format {
    pub(super) name: &'static str,
    /// The length of upstream's regular expression for it, by which it is charged.
    pub(super) effort: u64,
    check: fn(&str) -> Result<(), name::Problem>,
}

macro_rules! formats {
    ($($name:literal $effort:literal $check:expr,)*) => {
        static FORMATS: &[Format] = &[$(Format { name: $name, effort: $effort, check: $check },)*];

        pub(super) const ROWS: &[Row] = &[
            $((concat!("format.", $name, "() format"), of!([] => named($name).ok_or($name)?)),)*
            ("format.named(string) optional<format>", of!([Text(name)] => Value::optional(named(name)))),
            ("(format).validate(string) optional<list<string>>", of!([Value::Format(format), Text(text)] => {
                Value::optional((format.check)(text).err().map(|problem| Value::list(vec![problem.into()])))
            })),
        ];
    };
}

formats! {
    "dns1123Label" 30 name::dns_label,
    "dns1123Subdomain" 60 name::dns_subdomain,
    "dns1035Label" 30 name::dns_1035_label,
    "qualifiedName" 60 name::qualified_name,
    "dns1123LabelPrefix" 30 |text| name::dns_label(&completed(text)),
    "dns1123SubdomainPrefix" 60 |text| name::dns_subdomain(&completed(text)),
    "dns1035LabelPrefix" 30 |text| name::dns_1035_label(&completed(text)),
    "labelValue" 40 name::label_value,
    "uri" 40 |text| is_uri(text).then_some(()).ok_or("invalid URI"),
    "uuid" 36 |text| uuid(text).map(drop).ok_or("does not match the UUID format"),
    "byte" 0 |text| is_base64(text).then_some(()).ok_or("invalid base64"),
    "date" 0 |text| is_date(text).then_some(()).ok_or("invalid date"),
    "datetime" 0 |text| is_time(text).then_some(()).ok_or("invalid datetime"),
}

fn named(name: &str) -> Option<Value> {
    FORMATS.iter().find(|format| format.name == name).map(Value::Format)
}

/// A name that starts with this prefix. Upstream drops the character before a last dash too.
fn completed(prefix: &str) -> String {
    match prefix.strip_suffix('-').and_then(|rest| rest.strip_suffix(|c: char| c.is_ascii())) {
        Some(start) => format!("{start}a"),
        None => prefix.to_owned(),
    }
}
