//! The options that all writes share, read from a request's query and headers.

use coracle_kinds::Problem;
use http::HeaderMap;
use http::header::USER_AGENT;

use crate::error::Error;
use crate::http::query::{Query, invalid_option, one_of};

const MAX_MANAGER_BYTES: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub dry_run: bool,
    pub manager: &'a str,
    /// Whether the caller chose the manager, which otherwise comes from its User-Agent.
    pub names_manager: bool,
    pub validation: &'a str,
    /// Set for an apply: whether it takes over what others own.
    pub force: Option<bool>,
    /// It is not put to webhooks and policies.
    pub is_exempt: bool,
}

impl<'a> Options<'a> {
    pub fn new(verb: &str, headers: &'a HeaderMap, query: &'a Query) -> Result<Self, Error> {
        let kind = match verb {
            "create" => "CreateOptions",
            "update" => "UpdateOptions",
            "patch" => "PatchOptions",
            _ => return Ok(Self::default()),
        };
        query.all("dryRun").try_for_each(|value| one_of(kind, "dryRun", value, &["All"]))?;
        let validation = query.text("fieldValidation");
        one_of(kind, "fieldValidation", validation, &["", "Ignore", "Strict", "Warn"])?;
        let mut manager = query.text("fieldManager");
        if manager.len() > MAX_MANAGER_BYTES {
            let detail = format!("may not be more than {MAX_MANAGER_BYTES} bytes");
            return Err(invalid_option(kind, "fieldManager", Problem::TooLong, &detail));
        }
        if manager.contains(char::is_control) {
            return Err(invalid_option(
                kind,
                "fieldManager",
                Problem::Invalid,
                "has a character that cannot be printed",
            ));
        }
        let names_manager = !manager.is_empty();
        if !names_manager {
            let agent = headers.get(USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or_default();
            let program = agent.split(['/', '\t']).next().filter(|name| !name.is_empty()).unwrap_or("unknown");
            manager = &program[..program.len().min(MAX_MANAGER_BYTES)];
        }
        Ok(Self {
            dry_run: query.all("dryRun").next().is_some(),
            manager,
            names_manager,
            validation,
            ..Self::default()
        })
    }
}
