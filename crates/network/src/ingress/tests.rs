use k8s_openapi::api::networking::v1::IngressServiceBackend;
use serde_json::{Value, from_value};

use super::backend::BackendProtocol;
use super::routes::{Action, Supply};
use super::*;

/// Everything stands for itself by its name, and what is called `missing` does not exist.
struct Names;

impl Supply for Names {
    type Backend = String;
    type Certificate = String;

    fn backend(
        &mut self,
        _: &str,
        service: &IngressServiceBackend,
        _: Option<BackendProtocol>,
    ) -> Result<String, String> {
        Some(service.name.clone()).filter(|name| name != "missing").ok_or_else(String::new)
    }

    fn certificate(&mut self, secret: Key) -> Result<String, Problem> {
        Some(secret.name().to_owned()).filter(|name| name != "missing").ok_or(("MissingCertificate", String::new()))
    }

    fn flaw(certificate: &String, _: &str) -> Option<String> {
        (certificate == "flawed").then(String::new)
    }
}

/// Each rule is `HOST TYPE PATH SERVICE`, with `-` for any host.
fn ingress(rules: &[&str]) -> Value {
    let rule = |rule: &&str| {
        let [host, kind, path, name] = Vec::from_iter(rule.split(' '))[..] else { panic!() };
        let path = json!({"path": path, "pathType": kind, "backend": {"service": {"name": name}}});
        json!({"host": Some(host).filter(|host| *host != "-"), "http": {"paths": [path]}})
    };
    json!({"metadata": {"name": "site"}, "spec": {"rules": Value::from_iter(rules.iter().map(rule))}})
}

fn build(ingresses: &[Value]) -> (Routes<String, String>, Vec<Vec<&'static str>>) {
    let ingresses = Vec::from_iter(ingresses.iter().map(|ingress| from_value(ingress.clone()).unwrap()));
    let (routes, problems) = Routes::build(&ingresses, &mut Names);
    (routes, problems.iter().map(|problems| problems.iter().map(|problem| problem.0).collect()).collect())
}

/// Each case is `HOST/PATH OUTCOME`.
#[track_caller]
fn check(routes: &Routes<String, String>, cases: &[&str]) {
    for case in cases {
        let (url, expected) = case.split_once(' ').unwrap();
        let (host, path) = url.split_at(url.find('/').unwrap());
        let outcome = match routes.find(host, path).map(|route| &route.action) {
            Some(Action::Forward(name)) => name.clone(),
            Some(other) => format!("{other:?}"),
            None => "none".into(),
        };
        assert_eq!(outcome, expected, "{url}");
    }
}

#[test]
fn the_longest_path_wins_and_then_the_exact_one() {
    let rules =
        ["a Prefix /foo/ prefix", "a Exact /foo exact", "a Prefix /foo/bar deep", "a ImplementationSpecific /im start"];
    let (routes, _) = build(&[ingress(&rules)]);
    check(&routes, &["a/foo exact", "a/foo/ prefix", "a/foo/barn prefix", "a/foo/bar/x deep", "a/food none"]);
    check(&routes, &["a/image start", "a/FOO none", "a/ none", "a//foo/./x/../%62ar deep", "a/../../foo exact"]);
}

#[test]
fn a_host_goes_before_a_wildcard_of_one_label_and_that_before_any_host() {
    let (routes, _) = build(&[ingress(&["a.test Prefix /a own", "*.test Prefix / wild", "- Prefix / any"])]);
    check(&routes, &["a.test/a own", "a.test/b wild", "b.test/a wild", "c.b.test/ any", "test/ any", ".test/ any"]);
}

#[test]
fn a_default_backend_takes_its_own_hosts_and_those_that_nobody_names() {
    let with_default = |rules: &[&str], name| {
        let mut ingress = ingress(rules);
        ingress["spec"]["defaultBackend"] = json!({"service": {"name": name}});
        ingress
    };
    let first = with_default(&["a Exact /x x"], "first");
    check(&build(std::slice::from_ref(&first)).0, &["a/x x", "a/y first", "b/ first"]);
    check(&build(&[first, with_default(&[], "all")]).0, &["a/y first", "b/ all"]);
}

#[test]
fn ingresses_merge_and_a_fault_stays_with_its_own() {
    let (routes, problems) =
        build(&[ingress(&["a Prefix / old"]), ingress(&["a Prefix / new", "a Prefix /b missing", "a Exact /c c"])]);
    check(&routes, &["a/ old", "a/b Unavailable", "a/c c"]);
    assert_eq!(problems, [vec![], vec!["PathConflict", "InvalidBackend"]]);
}

#[test]
fn what_asks_for_protection_is_refused_under_every_spelling() {
    let annotated = |key: &str, value: &str| {
        let mut guarded = ingress(&["a Prefix /admin app", "a ImplementationSpecific /api/.* app"]);
        guarded["metadata"]["annotations"] = json!({key: value});
        build(&[ingress(&["a Prefix / app"]), guarded])
    };
    for key in [
        "nginx.ingress.kubernetes.io/auth-url",
        "nginx.ingress.kubernetes.io/whitelist-source-range",
        "nginx.ingress.kubernetes.io/configuration-snippet",
        "traefik.ingress.kubernetes.io/router.middlewares",
        "haproxy.org/allow-list",
        "alb.ingress.kubernetes.io/inbound-cidrs",
        "konghq.com/plugins",
    ] {
        let (routes, problems) = annotated(key, "x");
        check(&routes, &["a/ app", "a/admin Forbid", "a//%61dmin/x Forbid", "a/x/../admin Forbid", "a/api/x Forbid"]);
        assert_eq!(problems[1][0], "UnsupportedProtection", "{key}");
    }
    for (key, value) in [
        ("cert-manager.io/cluster-issuer", "x"),
        ("example.com/author", "x"),
        ("nginx.ingress.kubernetes.io/enable-global-auth", "false"),
        ("nginx.ingress.kubernetes.io/whitelist-source-range", "0.0.0.0/0,::/0"),
    ] {
        check(&annotated(key, value).0, &["a/admin app"]);
    }
}

#[test]
fn a_host_is_secure_only_once_its_certificate_exists() {
    let mut site = ingress(&["a.test Prefix / a"]);
    site["spec"]["tls"] = json!([{"hosts": ["*.ok"], "secretName": "wild"}, {"hosts": ["b.test"], "secretName": "missing"}, {"secretName": "own"}]);
    let (routes, problems) = build(&[site]);
    let certificates = ["x.ok", "a.test", "b.test"].map(|host| routes.certificate(host).map(String::as_str));
    assert_eq!(certificates, [Some("wild"), Some("own"), None]);
    assert_eq!((routes.is_secure("x.ok"), routes.is_secure("b.test")), (true, false));
    assert_eq!(problems, [["MissingCertificate"]]);
}

#[test]
fn a_certificate_that_clients_refuse_is_reported_and_yields_to_a_sound_one() {
    let with = |name| json!({"spec": {"tls": [{"hosts": ["a.test"], "secretName": name}]}});
    let (routes, problems) = build(&[with("flawed"), with("sound"), with("later")]);
    assert_eq!(routes.certificate("a.test").unwrap(), "sound");
    assert_eq!(problems, [vec!["InvalidCertificate"], vec![], vec![]]);

    let flaws = |year| {
        let mut wanted = rcgen::CertificateParams::new(["A.test".to_owned(), "*.b.test".to_owned()]).unwrap();
        wanted.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        let pair = read_secret(wanted.self_signed(&key).unwrap().pem(), key.serialize_pem()).unwrap();
        ["a.test", "x.b.test", ".b.test", "", "b.test", ".a.test"]
            .map(|host| tls::flaw(&pair, host).unwrap_or_default())
    };
    assert_eq!(flaws(4000), ["", "", "", "", "does not name b.test", "does not name *.a.test"]);
    assert_eq!(flaws(2000)[0], "has expired");
}

fn read_secret(certificate: String, key: String) -> Result<Arc<CertifiedKey>, &'static str> {
    let data = [("tls.crt", certificate), ("tls.key", key)]
        .map(|(name, it)| (name.into(), k8s_openapi::ByteString(it.into())));
    tls::certificate(&k8s_openapi::api::core::v1::Secret { data: Some(data.into()), ..Default::default() })
}

#[test]
fn a_secret_is_read_as_people_save_it_and_its_key_must_fit() {
    let [one, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap());
    let read = |certificate, key| read_secret(certificate, key).map(drop);
    let saved = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    assert_eq!(read(saved(one.cert.pem()), saved(one.signing_key.serialize_pem())), Ok(()));
    assert!(read(one.cert.pem(), other.signing_key.serialize_pem()).unwrap_err().contains("does not belong"));
    assert!(read("rubbish".into(), String::new()).unwrap_err().contains("tls.crt"));
}

#[test]
fn an_ingress_is_ours_by_its_class_its_old_annotation_or_the_default() {
    let class = |name, controller, is_default: &str| {
        let metadata = json!({"name": name, "annotations": {DEFAULT_INGRESS_CLASS: is_default}});
        from_value(json!({"metadata": metadata, "spec": {"controller": controller}})).unwrap()
    };
    let classes = [class("coracle", CONTROLLER, "true"), class("nginx", CONTROLLER, ""), class("other", "x/y", "")];
    let by_field =
        |name: Option<&str>| serves(&from_value(json!({"spec": {"ingressClassName": name}})).unwrap(), &classes);
    let by_annotation =
        |name| serves(&from_value(json!({"metadata": {"annotations": {INGRESS_CLASS: name}}})).unwrap(), &classes);
    assert_eq!([None, Some("nginx"), Some("other"), Some("unknown")].map(by_field), [true, true, false, false]);
    assert_eq!(["nginx", "other"].map(by_annotation), [true, false]);
}
