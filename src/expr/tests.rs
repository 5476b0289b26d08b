use super::*;
use crate::data::Number;

/// `x` is a 5×40 array of integers that holds three times its flat index.
struct Fixture;

impl Scope for Fixture {
    fn lookup(&self, name: &str) -> Option<Name<'_>> {
        match name {
            "n" => Some(Name::Number(40, Kind::Int)),
            "twice" => Some(Name::Text("2 * n")),
            "circle" => Some(Name::Text("circle + 1")),
            "x" => Some(Name::Array { id: 0, kind: Kind::Int, shape: &[5, 40] }),
            _ => None,
        }
    }

    fn names(&self) -> Vec<&str> {
        vec!["n", "twice", "x"]
    }
}

impl Arrays for Fixture {
    fn load(&self, _: ArrayRef, positions: Positions, out: &mut [u64]) -> Result<(), Problem> {
        for (nth, word) in out.iter_mut().enumerate() {
            assert!(positions.get(nth) < 200);
            *word = 3 * positions.get(nth) as u64;
        }
        Ok(())
    }
}

fn compile(text: &str) -> Program {
    Program::compile(text, &(0..0), &Fixture, &[5, 40], Target::Real).unwrap()
}

fn values(program: &Program, positions: Positions, len: usize) -> Result<Vec<u64>, Problem> {
    let mut words = vec![0; len];
    program.eval(&Fixture, positions, None, &mut words).map(|()| words)
}

#[test]
fn constants_follow_c_but_for_division() {
    let rows = [
        ("1 + 2 * 3 << 1", "14"),
        ("7 / 2", "3.5"),
        ("-7 // 2", "-3"),
        ("-7 % 2", "-1"),
        ("1 | 2 == 2", "1"),
        ("0 ? 1 // 0 : 0 && 1 // 0", "0"),
        ("9007199254740993 - 1", "9007199254740992"),
        ("9223372036854775807 + 1", "-9223372036854775808"),
        ("-9223372036854775808 < 0", "1"),
        ("0xffffffffffffffff >> 60", "15"),
        ("u64(-1) > 1", "1"),
        ("u8(300) + i8(200) + i32(-2.9)", "-14"),
        ("f16(0.3)", "0.300048828125"),
        ("ceil_div(-7, 2) + round_up(10, 4)", "9"),
        ("max(nan, 1, 0.5)", "1.0"),
        ("fma(0.1, 10, -1)", "5.551115123125783e-17"),
        ("sum(n, 4, n) + twice + len(x)", "286"),
        ("sum(k, 3, max_of(j, k + 1, j))", "3"),
        ("1e-3 + 0x1p-1", "0.501"),
    ];
    for (text, want) in rows {
        assert_eq!(
            constant(text, &Fixture, false).map(|(word, kind)| Number::from_word(word, kind)).unwrap().to_string(),
            want,
            "{text}"
        );
    }
}

#[test]
fn errors_name_their_cause() {
    let deep = format!("{}1{}", "(".repeat(257), ")".repeat(257));
    let rows = [
        ("1 // 0", "division by zero"),
        ("1 << 64", "shift by 64"),
        ("1.5 & 1", "not a whole number"),
        ("i32(nan)", "does not fit"),
        ("2^10", "exclusive or"),
        ("twise", "did you mean `twice`"),
        ("sqr(2)", "did you mean `sqrt`"),
        ("circle", "defined by itself"),
        ("1.0f", "no suffix"),
        ("(1", "expected `)`"),
        ("1 2", "expected an operator"),
        ("sum(k, 1 << 50, k)", "limit"),
        ("1.5^2", "pow(a, b)"),
        (&deep, "limit of 256"),
    ];
    for (text, want) in rows {
        let message = constant(text, &Fixture, true).unwrap_err().message();
        assert!(message.contains(want), "{text}: {message}");
    }
}

#[test]
fn division_is_exact_on_both_sides_of_its_fast_path() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let (divisor, quotient) = (1 + (random.u64(..) >> random.u32(12..64)), random.u64(..) >> random.u32(12..64));
        let Some(base) = divisor.checked_mul(quotient).filter(|&base| base < 1 << 62) else { continue };
        for (operator, want) in [("//", (|a, b| a / b) as fn(u64, u64) -> u64), ("%", |a, b| a % b)] {
            let text = format!("({base} + i * i * ({divisor} - 1)) {operator} {divisor}");
            let program = Program::compile(&text, &(0..0), &Fixture, &[2], Target::Integer).unwrap();
            assert_eq!(
                values(&program, Positions::From(0), 2).unwrap(),
                [base, base + divisor - 1].map(|a| want(a, divisor))
            );
        }
    }
}

#[test]
fn a_long_flat_sum_is_not_nesting() {
    let program = compile(&vec!["i"; 50_000].join(" + "));
    assert_eq!(values(&program, Positions::From(2), 1).unwrap(), [1e5f64.to_bits()]);
}

#[test]
fn each_axis_is_checked_on_its_own() {
    let problem = values(&compile("x[i0, i1 + 1]"), Positions::From(0), 200).unwrap_err();
    assert_eq!(problem.message, "at element [0, 39]: index 40 is out of range for `x`, whose length on axis 1 is 40");
}

fn random_expression(random: &mut fastrand::Rng, depth: u32, names: &[&str]) -> String {
    if depth == 0 {
        return match random.bool() {
            true => names[random.usize(..names.len())].to_owned(),
            false => random.i32(-2..9).to_string(),
        };
    }
    let [a, b, c] = [(); 3].map(|()| random_expression(random, depth - 1, names));
    let body = random_expression(random, depth - 1, &[names, &["k"]].concat());
    match random.u32(..8) {
        0 => format!("({a} > {b} ? {c} : {a})"),
        1 => format!("x[{a}]"),
        2 => format!("x[i0, {a} % 40]"),
        3 => format!("sum(k, min({a}, 50), {body} * 0.1)"),
        4 => format!("max_of(k, 1 + i1 % 3, {body})"),
        _ => format!("({a} {} {b})", random.choice(["+", "-", "*", "//", "%", "<", "&&", "||", ">>"]).unwrap()),
    }
}

#[test]
fn columns_agree_with_one_element_at_a_time() {
    let mut random = fastrand::Rng::with_seed(3);
    let backwards: Vec<u64> = (0..200).rev().collect();
    let mut valid = 0;
    for _ in 0..1500 {
        let depth = random.u32(1..4);
        let program = compile(&random_expression(&mut random, depth, &["i", "i0", "i1", "n"]));
        let alone: Result<Vec<u64>, _> =
            (0..200).map(|at| values(&program, Positions::From(at), 1).map(|v| v[0])).collect();
        let listed =
            values(&program, Positions::Listed(&backwards), 200).map(|words| words.into_iter().rev().collect());
        assert_eq!(values(&program, Positions::From(0), 200).ok(), alone.clone().ok(), "{}", program.text);
        assert_eq!(listed.ok(), alone.clone().ok(), "{}", program.text);
        assert!(alone.is_ok() || program.may_fail(), "{}", program.text);
        valid += usize::from(alone.is_ok());
    }
    assert!(valid > 500);
}
