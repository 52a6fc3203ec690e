//! What an Ingress's annotations ask for. Many were written for another controller. Pure.

use std::collections::BTreeMap;

use super::backend::BackendProtocol;
use crate::publish::Problem;

/// The prefixes under which annotations are read, and under which an unknown one draws an event.
const SPOKEN: [&str; 3] = ["ingress.coracle.dev", "nginx.ingress.kubernetes.io", "ingress.kubernetes.io"];
/// Words in the prefixes of other controllers' annotations.
const CONTROLLERS: [&str; 13] = [
    "ingress", "nginx", "traefik", "haproxy", "kong", "apisix", "contour", "zalando", "higress", "pomerium", "citrix",
    "bfe", "ngrok",
];
/// Words in the names of annotations that keep some clients out, or can hold configuration that does.
const GUARDS: [&str; 24] = [
    "auth",
    "jwt",
    "oidc",
    "saml",
    "whitelist",
    "allowlist",
    "denylist",
    "blacklist",
    "blocklist",
    "allowed",
    "denied",
    "sourcerange",
    "cidr",
    "snippet",
    "middleware",
    "plugin",
    "policies",
    "policy",
    "filter",
    "waf",
    "modsecurity",
    "clientca",
    "tlsoptions",
    "securitygroups",
];

#[derive(Default)]
pub struct Options {
    /// It asks for a protection that we cannot give, and must not be served.
    pub is_guarded: bool,
    /// Whether plain requests are sent on to HTTPS. Unless this says, they are for hosts that have a certificate.
    pub redirect: Option<bool>,
    pub protocol: Option<BackendProtocol>,
}

fn guards(prefix: &str, name: &str, value: &str) -> bool {
    let word = name.to_lowercase().replace(['-', '_', '.'], "");
    // `cors-allowed-origins` and `path-type` keep nobody out.
    let is_guard =
        GUARDS.iter().any(|guard| word.contains(guard)) && !word.contains("cors") && !word.contains("sslpolicy");
    // Charts give an allow-list that lets everyone in as their default.
    let allows_all = (word.contains("whitelist") || word.contains("allowlist"))
        && value.split(',').any(|it| it.trim() == "0.0.0.0/0");
    is_guard
        && !allows_all
        && CONTROLLERS.iter().any(|it| prefix.contains(it))
        && !["", "false", "off", "none"].contains(&value)
}

pub fn read(annotations: &BTreeMap<String, String>, problems: &mut Vec<Problem>) -> Options {
    let (mut options, mut guarding, mut ignored, mut is_forced) = (Options::default(), Vec::new(), Vec::new(), false);
    for (key, value) in annotations {
        let (Some((prefix, name)), value) = (key.split_once('/'), value.trim().to_lowercase()) else { continue };
        match (name, value.parse::<bool>(), BackendProtocol::named(&value)) {
            _ if guards(prefix, name, &value) => guarding.push(key.as_str()),
            _ if !SPOKEN.contains(&prefix) => {}
            ("ssl-redirect", Ok(wanted), _) => options.redirect = (!wanted).then_some(false),
            ("force-ssl-redirect", Ok(wanted), _) => is_forced = wanted,
            ("backend-protocol", _, protocol @ Some(_)) => options.protocol = protocol,
            // These lift limits that we do not have.
            ("proxy-body-size" | "proxy-read-timeout" | "proxy-send-timeout", ..) => {}
            ("proxy-buffering" | "proxy-request-buffering" | "proxy-buffer-size", ..) => {}
            _ => ignored.push(key.as_str()),
        }
    }
    if !guarding.is_empty() {
        let names = guarding.join(", ");
        let message = format!("Requests are refused, because this controller cannot give the protection of {names}");
        problems.push(("UnsupportedProtection", message));
    } else if !ignored.is_empty() {
        problems.push(("UnsupportedAnnotation", format!("These annotations have no effect: {}", ignored.join(", "))));
    }
    Options { is_guarded: !guarding.is_empty(), redirect: is_forced.then_some(true).or(options.redirect), ..options }
}
