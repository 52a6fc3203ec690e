//! Keeps the values of Secrets out of what is quoted: those of the namespace, and even parts of those that a pod uses.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::fields::Fields;
use crate::judge::references;
use crate::view::View;
use crate::words;

const HIDDEN: &str = "[secret]";
/// A shorter value is hidden only where it stands as a word, or little of a line would be left.
const SHORT: usize = 4;
/// A shorter piece of a value says nothing by itself.
const PIECE: usize = 6;
/// A shorter value of a Secret that the writer does not refer to is more likely there by chance.
const TELLING: usize = 8;
const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Empties a Secret's values, and returns the forms in which a program is likely to print them. For one that
/// `is_referred_to`, that includes short values and parts.
pub fn take_values(secret: &mut Value, is_referred_to: bool) -> Vec<String> {
    let mut forms = Vec::new();
    for value in secret.get_mut("data").and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut()) {
        let encoded = value.take();
        let encoded = encoded.as_str().unwrap_or_default();
        let plain = String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).into_owned();
        let whole = plain.trim();
        let escaped = Value::from(whole).to_string();
        // The last group of base64 changes with what follows the value, such as the newline that `echo` adds.
        let stem = encoded.get(..encoded.len().saturating_sub(4)).filter(|stem| stem.len() >= PIECE);
        forms.extend([whole, encoded, &escaped[1..escaped.len() - 1]].into_iter().chain(stem).map(String::from));
        forms.push(utf8_percent_encode(whole, IN_URLS).to_string());
        // A file of settings or a URL holds passwords that are printed alone. A word before `=` or `:` is only a name.
        let is_gap = |it: char| it.is_whitespace() || "=:@/\"',;&".contains(it);
        let is_name = |it: &str| it.strip_suffix(['=', ':']).is_some_and(|it| it.chars().all(char::is_alphabetic));
        let pieces = whole.split_inclusive(is_gap).filter(|it| !is_name(it)).map(|it| it.trim_end_matches(is_gap));
        forms.extend(pieces.filter(|piece| is_referred_to && piece.len() >= PIECE).map(String::from));
        forms.extend(whole.lines().map(str::trim).filter(|line| line.len() >= SHORT).map(String::from));
    }
    forms.retain(|form| form.len() >= if is_referred_to { 1 } else { TELLING });
    forms.sort_unstable();
    forms.dedup();
    forms
}

pub struct Veil<'a> {
    forms: Vec<&'a [String]>,
    /// A Secret whose values the containers may have, and which could not be read.
    unread: Option<&'a str>,
}

impl<'a> Veil<'a> {
    /// For what anyone wrote about an object.
    pub fn around(view: &'a View, object: &Value) -> Self {
        Self { forms: vec![view.secret_values(object.namespace())], unread: None }
    }

    /// For what a pod wrote, or its node about it.
    pub fn of(view: &'a View, pod: &'a Value) -> Self {
        let mut veil = Self::around(view, pod);
        for reference in references::of(pod.at("spec")).into_iter().filter(|it| it.kind == "Secret") {
            match view.quietly(|| view.one("Secret", pod.namespace(), reference.name)) {
                Ok(secret) if !secret.objects.is_empty() || reference.is_optional => veil.forms.push(&secret.texts),
                _ => veil.unread = Some(reference.name),
            }
        }
        for reference in pod.items("spec.imagePullSecrets") {
            let secret = view.quietly(|| view.one("Secret", pod.namespace(), reference.text("name")));
            veil.forms.extend(secret.map(|secret| &*secret.texts));
        }
        veil
    }

    /// Why nothing that a container wrote may be shown.
    pub fn objection(&self) -> Option<String> {
        self.unread.map(|name| format!("not shown, as it may hold a value of Secret {name:?}, which could not be read"))
    }

    /// Quotes what a container wrote, or what may repeat its arguments.
    pub fn output(&self, text: &str) -> String {
        self.objection().map_or_else(|| self.quote(text), |why| format!("({why})"))
    }

    /// Quotes what a node or a controller wrote. Values are found before the text is cut, so no half is left.
    pub fn quote(&self, text: &str) -> String {
        let shown = text.floor_char_boundary(4 * words::QUOTED);
        let mut hidden = vec![false; shown];
        let mut hide = |start: usize, length: usize| hidden[start.min(shown)..(start + length).min(shown)].fill(true);
        for form in self.forms.iter().copied().flatten().filter(|form| form.len() <= text.len()) {
            for (start, _) in text[..text.floor_char_boundary(shown + form.len())].match_indices(&**form) {
                let is_in_word = text[..start].ends_with(char::is_alphanumeric)
                    || text[start + form.len()..].starts_with(char::is_alphanumeric);
                if form.len() >= SHORT || !is_in_word {
                    hide(start, form.len());
                }
            }
        }
        // A service account's token is in no Secret, but has a shape.
        for (start, _) in text[..shown].match_indices("eyJhbGciOi") {
            let is_outside = |it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it);
            hide(start, text[start..shown].find(is_outside).unwrap_or(shown));
        }
        let mut veiled = String::new();
        for (position, letter) in text[..shown].char_indices() {
            if !hidden[position] {
                veiled.push(letter);
            } else if position == 0 || !hidden[position - 1] {
                veiled.push_str(HIDDEN);
            }
        }
        words::quote(&veiled)
    }
}
