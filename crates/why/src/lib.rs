//! Internal to Coracle: `coracle why`, which finds the cause of what is stuck, through any cluster's public API.
//!
//! `judge` is pure: it reads a `View`, which notes each question that it cannot answer yet. `look` puts those to the
//! server, and the judge starts again, until it has no new question. `report` then words what it found.

mod fields;
mod finding;
mod judge;
mod look;
mod report;
#[cfg(test)]
mod tests;
mod veil;
mod view;
mod words;

use std::time::Duration;

use coracle_client::Clientset;
use jiff::Timestamp;

use self::look::Look;
pub use self::report::Report;
use self::view::View;

/// One object, as a user names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    kind: String,
    name: String,
}

impl Subject {
    /// Reads `KIND/NAME` or `KIND NAME`.
    pub fn parse(first: &str, second: Option<&str>) -> Result<Self, String> {
        match (first.split_once('/'), second) {
            (Some((kind, name)), None) if !kind.is_empty() && !name.is_empty() => Ok((kind, name)),
            (None, Some(name)) if !first.is_empty() && !name.is_empty() => Ok((first, name)),
            _ => Err("name one object as KIND/NAME or KIND NAME, such as deploy/web, or nothing to list them".into()),
        }
        .map(|(kind, name)| Self { kind: kind.into(), name: name.into() })
    }
}

/// Explains one object, or with no subject lists what is unhealthy in the namespace. It returns within `patience`.
pub async fn ask(
    client: &Clientset,
    namespace: &str,
    subject: Option<&Subject>,
    now: Timestamp,
    patience: Duration,
) -> Report {
    let explained = async {
        coracle_api::name::dns_label(namespace).map_err(|_| format!("{namespace:?} cannot be a namespace's name"))?;
        let look = Look::begin(client, patience).await?;
        let subject = match subject {
            Some(subject) => Some((look.resolve(&subject.kind).await?, &*subject.name)),
            None => None,
        };
        let mut view = View::new(look.served(), now);
        loop {
            let report = judge::report(&view, namespace, subject.as_ref().map(|(kind, name)| (&**kind, *name)));
            let questions = view.take_questions();
            if questions.is_empty() {
                return Ok::<_, String>(report);
            }
            view.learn(look.answer(questions).await);
        }
    };
    explained.await.unwrap_or_else(Report::failure)
}
