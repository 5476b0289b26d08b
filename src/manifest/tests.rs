//! A manifest that is written from the schema's types reads back as the same, and a `[[case]]` merges as documented.

use super::matrix::Axis;
use super::named::{Args, Named};
use super::parse::{self, Damage};
use super::schema::{Arg, Buffer, Kernel, Launch, Manifest, Range, Table, Tolerance, Values};
use super::value::{At, Form, Many, Plain};
use super::{Document, ManifestFile};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

/// Any characters, with those that mean something in TOML more often.
fn text() -> impl Strategy<Value = String> + Clone {
    let character =
        prop_oneof![any::<char>(), proptest::sample::select(&['"', '\'', '\\', '\n', '\r', '{', '.', '#', 'a'][..])];
    vec(character, 0..6).prop_map(String::from_iter)
}

fn single() -> impl Strategy<Value = Plain> + Clone {
    prop_oneof![
        any::<bool>().prop_map(Plain::Bool),
        any::<i64>().prop_map(|value| Plain::Int(value.into())),
        any::<u64>()
            .prop_map(f64::from_bits)
            .prop_filter("NaN equals nothing", |it| !it.is_nan())
            .prop_map(Plain::Float),
        text().prop_map(Plain::Text),
    ]
}

fn list<T: Debug>(item: impl Strategy<Value = T>) -> impl Strategy<Value = Vec<At<T>>> {
    vec(item.prop_map(At::from), 0..3)
}

fn table<T: Debug>(value: impl Strategy<Value = T>) -> impl Strategy<Value = Table<T>> {
    vec((text().prop_map(At::from), value.prop_map(At::from)), 0..3).prop_map(Table::from_iter)
}

fn key<T: Debug>(value: impl Strategy<Value = T>) -> impl Strategy<Value = Option<At<T>>> {
    option::of(value.prop_map(At::from))
}

fn plain() -> BoxedStrategy<Plain> {
    single().prop_recursive(2, 8, 3, |item| list(item).prop_map(Plain::List)).boxed()
}

fn form<T: Debug + 'static>(table: impl Strategy<Value = T> + 'static) -> BoxedStrategy<Form<T>> {
    prop_oneof![plain().prop_map(Form::Plain), table.prop_map(|table| Form::Table(Box::new(table)))].boxed()
}

fn many<T: Debug + 'static>(item: BoxedStrategy<T>) -> impl Strategy<Value = Many<T>> {
    prop_oneof![item.clone().prop_map(|item| Many::One(Box::new(item))), list(item).prop_map(Many::List)]
}

fn values() -> BoxedStrategy<Form<Values>> {
    let keys = (key(plain()), key(plain()), key(text()), key(any::<bool>()));
    form(keys.prop_map(|(random, bits, text, special)| Values { random, bits, text, special, ..Values::default() }))
}

fn buffer() -> BoxedStrategy<Buffer> {
    let tolerance =
        (key(plain()), key(any::<bool>())).prop_map(|(abs, ftz)| Tolerance { abs, ftz, ..Tolerance::default() });
    let keys =
        (key(text()), key(plain()), key(values()), key(values()), key(form(tolerance)), key(many(text().boxed())));
    let field = keys
        .prop_map(|(r#type, shape, init, expect, tolerance, assert)| Buffer {
            r#type,
            shape,
            init,
            expect,
            tolerance,
            assert,
            ..Buffer::default()
        })
        .boxed();
    (field.clone(), key(table(field))).prop_map(|(buffer, fields)| Buffer { fields, ..buffer }).boxed()
}

fn args() -> impl Strategy<Value = Args> {
    let named = single().prop_map(Named::Single).prop_recursive(3, 12, 3, |inner| {
        prop_oneof![list(inner.clone()).prop_map(Named::List), table(inner).prop_map(Named::Table)]
    });
    let simple = (key(text()), key(plain()), option::of(plain())).prop_map(|(buffer, tile, value)| {
        let values = value.into_iter().map(|value| ("f32".to_owned().into(), value.into())).collect();
        Arg { buffer, tile, values, ..Arg::default() }
    });
    let positional = form(simple).prop_recursive(2, 6, 3, |field| {
        list(field).prop_map(|fields| Form::Table(Box::new(Arg { fields: Some(fields.into()), ..Arg::default() })))
    });
    prop_oneof![table(named).prop_map(Args::Table), list(positional).prop_map(Args::List)]
}

fn launch() -> BoxedStrategy<Launch> {
    let keys = (key(text()), key(plain()), key(args()));
    let step = keys.prop_map(|(entry, global, args)| Launch { entry, global, args, ..Launch::default() }).boxed();
    let looped = (key(table(plain())), key(list(step.clone())));
    prop_oneof![step, looped.prop_map(|(r#loop, steps)| Launch { r#loop, steps, ..Launch::default() })].boxed()
}

fn manifest() -> BoxedStrategy<Manifest> {
    let kernel = (key(text()), key(table(plain()))).prop_map(|(opencl, defines)| Kernel {
        opencl,
        defines,
        ..Kernel::default()
    });
    let range = (key(plain()), key(plain())).prop_map(|(range, step)| Range { range, step, count: None });
    let matrix = table(prop_oneof![list(form(table(plain()))).prop_map(Axis::List), range.prop_map(Axis::Table)]);
    let keys = (key(text()), key(table(plain())), key(matrix), key(kernel), key(table(buffer())), key(many(launch())));
    keys.prop_map(|(description, params, matrix, kernel, buffers, launch)| Manifest {
        description,
        params,
        matrix,
        kernel,
        buffers,
        launch,
        ..Manifest::default()
    })
    .boxed()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_written_manifest_reads_back(base in manifest(), cases in vec((text(), manifest()), 0..3)) {
        let named = |(name, own): (String, Manifest)| At::from(Manifest { name: Some(name.into()), ..own });
        let cases: Vec<_> = cases.into_iter().map(named).collect();
        let whole = Manifest { case: (!cases.is_empty()).then(|| cases.clone().into()), ..base.clone() };
        let text = toml::to_string(&whole).unwrap();
        let mut damage = Damage::default();
        let read = parse::manifest(&text, &mut damage, &mut HashSet::new());
        prop_assert_eq!(damage.problems, [], "{}", text);
        prop_assert_eq!(read, Some((base, cases)), "{}", text);

        // Nearly all of these are nonsense, and what says so must be printable.
        let file = Arc::new(ManifestFile::for_tests(text));
        if let Err(problems) = Document::parse(file.clone()) {
            prop_assert!(file.render(&problems).starts_with("error: "));
        }
    }
}

#[test]
fn a_case_merges_tables_and_replaces_the_rest() {
    let rows = [
        ("params = { a = 1, b = 2 }", "params.b = 3", "params = { a = 1, b = 3 }"),
        ("tags = ['a', 'b']", "tags = ['c']", "tags = ['c']"),
        (
            "buffers.init = { shape = 1, type = 'u8' }",
            "buffers.init.shape = 2",
            "buffers.init = { shape = 2, type = 'u8' }",
        ),
        (
            "buffers.x.init = { random = [0, 1], seed = 1 }",
            "buffers.x.init.normal = [0, 1]",
            "buffers.x.init.normal = [0, 1]",
        ),
        ("buffers.x.tolerance.abs = 1", "buffers.x.tolerance.ulp = 1", "buffers.x.tolerance.ulp = 1"),
        ("launch = { entry = 'k', global = 1 }", "launch.global = 2", "launch = { entry = 'k', global = 2 }"),
        ("launch = [{ entry = 'k' }]", "launch.global = 2", "launch.global = 2"),
        ("launch.args.s = { a = 1, b = 2 }", "launch.args.s.b = 3", "launch.args.s = { a = 1, b = 3 }"),
        ("launch.args.v = { i32 = 1 }", "launch.args.v = { u32 = 2 }", "launch.args.v = { u32 = 2 }"),
        ("launch.args.v = 1", "launch.args = ['x']", "launch.args = ['x']"),
    ];
    let first_case = |text: String| {
        let document = Document::parse(Arc::new(ManifestFile::for_tests(text))).unwrap();
        Manifest { name: None, ..document.manifest(0).into_owned() }
    };
    for (base, own, want) in rows {
        assert_eq!(first_case(format!("{base}\n[[case]]\nname = 'c'\n{own}")), first_case(want.into()), "{base}");
    }
}
