//! The limits. What expressions mean is held against upstream's answers in `coracle-kinds`.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value as Json, json};

use super::*;

fn environment() -> Environment {
    Environment::default().with("self", Shape::of(Type::Dyn)).with_bind()
}

/// The value or whatever went wrong. It runs on a small stack, of which the caller may have used much.
fn outcome(source: &str, json: &Json, mut budget: Budget) -> String {
    let run = || match environment().compile(source, &[]) {
        Ok(compiled) => {
            format!("{:?}", compiled.program.run(&Bindings::new(vec![("self", json.into())], None), &mut budget))
        }
        Err(refusal) => format!("{refusal:?}"),
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(1 << 20).spawn_scoped(scope, run).unwrap().join().unwrap()
    })
}

/// Every way to nest, as what comes before and after the inner expression.
const NESTINGS: [(&str, &str); 16] = [
    ("(true && ", ")"),
    ("[", "]"),
    ("{1: dyn(", ")}"),
    ("dyn(", ")"),
    ("!(", ")"),
    ("", " == true"),
    ("", " in [true]"),
    ("false || false ? false : ", ""),
    ("", ".a"),
    ("", ".?a"),
    ("", "[0]"),
    ("", ".lowerAscii()"),
    ("", ".map(x, x)"),
    ("dyn([1].map(x, true || false, ", "))"),
    ("self.?a.optMap(x, ", ").orValue(1)"),
    ("[1].all(x, false || true && ", ")"),
];

#[test]
fn deep_nesting_runs_or_is_refused_and_never_overflows_the_stack() {
    for (before, after) in NESTINGS {
        let nested =
            |depth| outcome(&[before.repeat(depth), after.repeat(depth)].join("self"), &json!(true), Budget::REQUEST);
        let deepest = if before.contains("optMap") || before.matches(['(', '{']).count() > 1 { 120 } else { 245 };
        assert!(!nested(deepest).starts_with("Unsound"), "{before}{after}: {}", nested(deepest));
        for depth in [260, 540, 4900, 99_000 / (before.len() + after.len())] {
            let refusal = nested(depth.min(99_000 / (before.len() + after.len())));
            assert!(refusal.contains("recursion"), "{before}{after} {depth}: {refusal:.200}");
        }
    }
}

#[test]
fn a_malformed_string_hides_nothing_from_the_limit_on_depth() {
    for start in ["'\n", "`'`", "bar'\\''", "'\\\n", "'\\'\\'\n"] {
        let source = format!("(({start}){} + ''", "+1".repeat(40_000));
        assert!(outcome(&source, &Json::Null, Budget::REQUEST).starts_with("Unsound"), "{start}");
    }
}

#[test]
fn a_long_flat_expression_is_not_deep() {
    let terms = vec!["self.a.b != '(.['"; 4000].join(" && ");
    assert_eq!(outcome(&terms, &json!({"a": {"b": ""}}), Budget::REQUEST), "Ok(Bool(true))");
    assert!(outcome(&" ".repeat(100_001), &Json::Null, Budget::REQUEST).contains("limit 100000"));
}

#[test]
fn a_runaway_is_cut_off_with_the_limit_named() {
    let json = json!({"list": vec![1; 1000], "text": "a".repeat(1 << 20)});
    let doubled = |step: &str| format!("[self.list]{}", format!(".map(x, dyn({step}))").repeat(40));
    let wrapped = format!(".map(x, dyn({}x{}))", "[".repeat(100), "]".repeat(100)).repeat(3);
    for (source, limit) in [
        ("self.list.all(a, self.list.all(b, true)) || true".to_owned(), "may cost 1000000"),
        (format!("{}.all(x, x == x)", doubled("[x, x]")), "steps"),
        (format!("'%s'.format({})", doubled("[x, x]")), "steps"),
        ("self.list.all(a, self.list.all(b, size(self.text) > 0))".to_owned(), "steps"),
        ("self.text.matches('[ab]{1000}[ac]{1000}[ad]{1000}[ae]{1000}[af]{1000}'.trim())".to_owned(), "may cost"),
        ("matches(self.text, '[ab]{1000}[ac]{1000}[ad]{1000}[ae]{1000}[af]{1000}')".to_owned(), "steps"),
        ("self.text.substring(1000000).findAll('a*b|a')".to_owned(), "steps"),
        ("self.text.substring(1000000).replace('', self.text)".to_owned(), "256 MiB"),
        ("self.list.map(x, 'a').join(self.text)".to_owned(), "256 MiB"),
        ("self.list.map(x, self.text + self.text)".to_owned(), "256 MiB"),
        (format!("[1]{wrapped}"), "250 levels"),
        (format!("[1]{}", ".map(x, {x: x})".repeat(40)), "256 parts"),
    ] {
        let budget = if limit == "steps" { Budget::with_steps_left(1 << 22) } else { Budget::REQUEST };
        let outcome = outcome(&source, &json, budget);
        assert!(outcome.contains(limit), "{source}: {outcome:.200}");
    }
}

#[test]
fn what_a_loop_does_not_keep_does_not_count_as_memory() {
    let json = json!({"list": vec![1; 200], "text": "a".repeat(1 << 20)});
    assert_eq!(outcome("self.list.all(x, self.text + self.text != '')", &json, Budget::REQUEST), "Ok(Bool(true))");
}

#[test]
fn variables_are_evaluated_once_and_only_so_deep() {
    let (mut environment, mut variables) = (environment(), Variables::new());
    for index in 0..300 {
        let source = if index == 0 { "1".to_owned() } else { format!("variables.v{0} * variables.v{0}", index - 1) };
        let compiled = environment.compile(&source, &[]).unwrap();
        environment.declare(&format!("v{index}"), compiled.ty);
        variables.insert(format!("v{index}"), Ok(compiled.program));
    }
    let variables = Arc::new(variables);
    let run = |name: &str| {
        variables[name]
            .as_ref()
            .unwrap()
            .run(&Bindings::new(Vec::new(), Some(variables.clone())), &mut { Budget::REQUEST })
    };
    assert!(matches!(run("v250"), Ok(Value::Int(1))));
    assert!(run("v299").unwrap_err().to_string().ends_with("250 levels deep"));
}

fn expressions() -> impl Strategy<Value = String> {
    let leaves = r#"self x null true 0 -1 2u 1.5 9223372036854775807 '' 'é%s' '(' b'\xff' [] {} int self.?a
        duration('-1s') timestamp(0) url('/?a') cidr('::/0') quantity('9E') semver('1.0.0') format.uri()"#;
    let forms = "@+@ @-@ @*@ @/@ @%@ @<@ @==@ (@)in(@) @&&@ @||@ @?@:1 @[@] @[?@] [@,?@] {@:@} @.a has(@.a) \
        @.all(x,@) @.map(x,@) @.transformMapEntry(k,x,@) @.optMap(x,@) @.orValue(@) cel.bind(x,@,@) \
        @.substring(@) @.charAt(@) @.split('',@) @.lastIndexOf('é',@) @.format([@]) @.findAll(@) \
        @.getHours(@) @.add(@) @.sum() @.max() int(@) string(@) timestamp(@)";
    let leaf = prop::sample::select(Vec::from_iter(leaves.split_whitespace())).prop_map(str::to_owned);
    leaf.prop_recursive(3, 12, 2, move |inner| {
        let form = prop::sample::select(Vec::from_iter(forms.split_whitespace()));
        (form, inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replacen('@', &format!("dyn({a})"), 1).replace('@', &format!("dyn({b})")))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_panics(source in expressions(), cut in 0..400usize) {
        let source = format!("[self.a].map(x, {source})");
        let json = json!({"a": [1, "é", {"a": null}]});
        let outcome = outcome(&source[..source.floor_char_boundary(cut)], &json, Budget::REQUEST);
        prop_assert!(!outcome.contains(PANICKED), "{outcome}");
    }
}
