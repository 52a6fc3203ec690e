//! Merges Ingresses into one table of routes, and finds the route of a request. Pure.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use coracle_client::{Key, ResourceExt};
use k8s_openapi::api::networking::v1::{HTTPIngressPath, Ingress, IngressBackend, IngressServiceBackend, IngressSpec};
use percent_encoding::percent_decode_str;

use super::backend::BackendProtocol;
use super::options::{self, Options};
use crate::publish::Problem;

/// What Ingresses refer to.
pub trait Supply {
    type Backend: Clone;
    type Certificate: Clone;

    fn backend(
        &mut self,
        namespace: &str,
        service: &IngressServiceBackend,
        protocol: Option<BackendProtocol>,
    ) -> Result<Self::Backend, String>;
    fn certificate(&mut self, secret: Key) -> Result<Self::Certificate, Problem>;

    /// Why clients will refuse a certificate for a host, which is given by its key.
    fn flaw(_certificate: &Self::Certificate, _host: &str) -> Option<String> {
        None
    }
}

#[derive(Clone, Debug)]
pub enum Action<B> {
    Forward(B),
    // These hold their place, so that their requests fall to no other route.
    Forbid,
    Unavailable,
}

#[derive(Clone)]
pub struct Route<B> {
    pub action: Action<B>,
    pub redirect: Option<bool>,
    owner: Key,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Exact,
    /// By whole segments.
    Prefix,
    /// By bytes, as `ImplementationSpecific` is in most controllers.
    Start,
}

struct Site<B> {
    /// By the normal form of their paths. That of a `Prefix` does not end in a slash.
    paths: [HashMap<Vec<u8>, Route<B>>; 3],
    /// The lengths of those paths, from the longest.
    lengths: Vec<usize>,
    default: Option<Route<B>>,
}

/// Hosts are keyed by their name, a wildcard by its name without the star, and "any host" by the empty name.
pub struct Routes<B, C> {
    sites: HashMap<String, Site<B>>,
    /// Each with whether it has a flaw.
    certificates: HashMap<String, (C, bool)>,
}

impl<B, C> Default for Routes<B, C> {
    fn default() -> Self {
        Self { sites: HashMap::new(), certificates: HashMap::new() }
    }
}

/// The keys that cover a host, from the closest. A wildcard stands for one label.
fn keys(host: &str) -> impl Iterator<Item = &str> {
    [
        Some(host).filter(|it| !it.starts_with('.')),
        host.find('.').filter(|dot| *dot > 0).map(|dot| &host[dot..]),
        Some(""),
    ]
    .into_iter()
    .flatten()
}

fn key(host: Option<&String>) -> String {
    host.map(|host| host.trim_start_matches('*').to_owned()).unwrap_or_default()
}

/// A path as servers understand it, so that no other spelling of it takes another route.
fn normal(path: &str) -> Cow<'_, [u8]> {
    if !path.contains('%') && !path.contains("//") && !path.contains("/.") {
        return path.as_bytes().into();
    }
    let (decoded, mut segments) = (Cow::from(percent_decode_str(path)), Vec::new());
    for segment in decoded.split(|byte| *byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    if segments.is_empty() || [&b"/"[..], b"/.", b"/.."].iter().any(|end| decoded.ends_with(end)) {
        segments.push(b"");
    }
    segments.into_iter().flat_map(|segment| b"/".iter().chain(segment)).copied().collect()
}

impl<B> Site<B> {
    /// The longest path wins, and of equal ones the exact.
    fn find(&self, path: &[u8]) -> Option<&Route<B>> {
        self.lengths.iter().find_map(|&length| {
            let (start, rest) = path.split_at_checked(length)?;
            let kinds =
                [(Kind::Exact, rest.is_empty()), (Kind::Prefix, matches!(rest, [] | [b'/', ..])), (Kind::Start, true)];
            kinds.into_iter().filter(|(_, fits)| *fits).find_map(|(kind, _)| self.paths[kind as usize].get(start))
        })
    }
}

impl<B: Clone, C: Clone> Routes<B, C> {
    /// `host` is in lower case, without a port.
    pub fn find(&self, host: &str, path: &str) -> Option<&Route<B>> {
        let path = normal(path);
        keys(host).find_map(|key| self.sites.get(key).and_then(|site| site.find(&path).or(site.default.as_ref())))
    }

    pub fn certificate(&self, host: &str) -> Option<&C> {
        keys(host).find_map(|key| self.certificates.get(key)).map(|(certificate, _)| certificate)
    }

    /// Whether some Ingress has a certificate for this very host, and not only one for any.
    pub fn is_secure(&self, host: &str) -> bool {
        keys(host).any(|key| !key.is_empty() && self.certificates.contains_key(key))
    }

    /// Returns each Ingress's problems too. They must be in order of age: of two that ask for the same, the older has it.
    pub fn build(
        ingresses: &[Arc<Ingress>],
        supply: &mut impl Supply<Backend = B, Certificate = C>,
    ) -> (Self, Vec<Vec<Problem>>) {
        let (mut routes, mut problems, mut last_resort) = (Self::default(), Vec::new(), None);
        for ingress in ingresses {
            let (mut own, owner) = (Vec::new(), Key::of(&**ingress));
            let options = options::read(ingress.annotations(), &mut own);
            if let Some(spec) = &ingress.spec {
                let mut adding = Adding { routes: &mut routes, supply, problems: &mut own, owner, options };
                last_resort = last_resort.or(adding.add(spec));
            }
            problems.push(own);
        }
        if let Some(route) = last_resort {
            routes.site(String::new()).default.get_or_insert(route);
        }
        for site in routes.sites.values_mut() {
            site.lengths.sort_unstable_by(|a, b| b.cmp(a));
            site.lengths.dedup();
        }
        (routes, problems)
    }

    fn site(&mut self, key: String) -> &mut Site<B> {
        self.sites.entry(key).or_insert_with(|| Site { paths: Default::default(), lengths: Vec::new(), default: None })
    }
}

/// One Ingress on its way into the table.
struct Adding<'a, S: Supply> {
    routes: &'a mut Routes<S::Backend, S::Certificate>,
    supply: &'a mut S,
    problems: &'a mut Vec<Problem>,
    owner: Key,
    options: Options,
}

impl<S: Supply> Adding<'_, S> {
    /// Returns its default backend, which also takes the hosts that nobody names, unless an Ingress for any host has one.
    fn add(&mut self, spec: &IngressSpec) -> Option<Route<S::Backend>> {
        let rules = spec.rules.as_deref().unwrap_or_default();
        let hosts = || rules.iter().map(|rule| key(rule.host.as_ref())).chain(rules.is_empty().then(String::new));
        for rule in rules {
            rule.http.iter().flat_map(|http| &http.paths).for_each(|path| self.add_path(rule.host.as_ref(), path));
        }
        for tls in spec.tls.iter().flatten() {
            let Some(name) = tls.secret_name.as_ref().filter(|name| !name.is_empty()) else { continue };
            let named = Vec::from_iter(tls.hosts.iter().flatten().map(|host| key(Some(host))));
            match self.supply.certificate(Key::new(self.owner.namespace(), name)) {
                Ok(certificate) => {
                    for host in if named.is_empty() { hosts().collect() } else { named } {
                        self.add_certificate(host, name, &certificate);
                    }
                }
                Err(problem) => self.problems.push(problem),
            }
        }
        let default = self.route(spec.default_backend.as_ref()?);
        hosts().for_each(|host| _ = self.routes.site(host).default.get_or_insert_with(|| default.clone()));
        Some(default).filter(|route| matches!(route.action, Action::Forward(_)))
    }

    /// One with a flaw is served only until an Ingress has a sound one.
    fn add_certificate(&mut self, host: String, secret: &str, certificate: &S::Certificate) {
        let flaw = S::flaw(certificate, &host);
        if self.routes.certificates.get(&host).is_none_or(|(_, is_flawed)| *is_flawed && flaw.is_none()) {
            self.routes.certificates.insert(host, (certificate.clone(), flaw.is_some()));
        }
        self.problems.extend(flaw.map(|flaw| ("InvalidCertificate", format!("The certificate in {secret:?} {flaw}"))));
    }

    fn add_path(&mut self, host: Option<&String>, path: &HTTPIngressPath) {
        let text = path.path.as_deref().filter(|text| !text.is_empty()).unwrap_or("/");
        let (mut bytes, route) = (normal(text).into_owned(), self.route(&path.backend));
        let kind = match path.path_type.as_str() {
            "Exact" => Kind::Exact,
            "Prefix" => Kind::Prefix,
            _ => Kind::Start,
        };
        if kind == Kind::Prefix {
            bytes.pop_if(|last| *last == b'/');
        }
        // What a pattern was meant to guard begins with the part before its first special character.
        if let Some(special) = bytes.iter().position(|byte| b"*([?|^$".contains(byte)).filter(|_| kind != Kind::Exact) {
            let message = format!("The path {text:?} is taken literally: patterns are not supported");
            self.problems.push(("UnsupportedPath", message));
            if self.options.is_guarded {
                let literal = bytes[..special].strip_suffix(b".").unwrap_or(&bytes[..special]).to_vec();
                self.place(host, Kind::Start, literal, route.clone());
            }
        }
        if let Some(holder) = self.place(host, kind, bytes, route) {
            let place = format!("{}{text}", host.map_or("", String::as_str));
            self.problems
                .push(("PathConflict", format!("{place:?} is left to an earlier rule, of the Ingress {holder}")));
        }
    }

    /// Returns who has the place already.
    fn place(&mut self, host: Option<&String>, kind: Kind, path: Vec<u8>, route: Route<S::Backend>) -> Option<Key> {
        let site = self.routes.site(key(host));
        site.lengths.push(path.len());
        match site.paths[kind as usize].entry(path) {
            Entry::Occupied(taken) => Some(taken.get().owner.clone()),
            Entry::Vacant(free) => {
                free.insert(route);
                None
            }
        }
    }

    fn route(&mut self, backend: &IngressBackend) -> Route<S::Backend> {
        let found = match &backend.service {
            _ if self.options.is_guarded => Ok(Action::Forbid),
            Some(service) => {
                self.supply.backend(self.owner.namespace(), service, self.options.protocol).map(Action::Forward)
            }
            None => Err("A backend must be a Service; resource backends are not supported".to_owned()),
        };
        let action = found.unwrap_or_else(|why| {
            self.problems.push(("InvalidBackend", why));
            Action::Unavailable
        });
        Route { action, redirect: self.options.redirect, owner: self.owner.clone() }
    }
}
