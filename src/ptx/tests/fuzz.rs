//! Seeded random programs: damaged ones must be refused or run without a panic, and sound ones must compute what a
//! plain model of one thread does.

use super::difference::Bundle;
use super::{output, table, text};
use crate::ptx::{Error, Launch, Memory, Module, Options};
use fastrand::Rng;

const ITEMS: &str = ".file 1 \"a.cu\" .global .align 8 .u64 table[2][2] = {{f}, {generic(table) + 8, 0xFF(f)}};
    .extern .shared .b8 rest[]; .const .f32 c = 1.5e-3; .extern .func vprintf(.param .b64 f, .param .b64 a);
    .func (.param .b32 r) f(.param .align 4 .b8 n[8]) { .local .align 8 .b8 __local_depot0[16]; .reg .b64 %SP, %SPL, %x;
        .loc 1 2 3, function_name $L, inlined_at 1 1 1
        mov.u64 %SPL, __local_depot0; cvta.local.u64 %SP, %SPL; ld.param.u64 %x, [n]; st.u64 [%SP+0], %x;
        add.u64 %x, %SP, 8; st.v2.u16 [%x], {1, 2}; mov.b64 %x, n; call vprintf, (%x, %x); st.param.b32 [r], 1; ret; }";

const BODY: &str = ".shared .b64 gate; mbarrier.init.shared.b64 [gate], 1; mbarrier.arrive.shared.b64 %d0, [gate];
    { .param .b8 a[8]; .param .b32 r; st.param.b64 [a], 0; call.uni (r), f, (a); ld.global.u64 %d1, [table];
    call (r), %d1, (a), prototype; }
    L: .branchtargets A, B; and.b32 %r2, %t, 1; brx.idx %r2, L; A: bar.sync 1, 32; B: bar.warp.sync -1;
    @!%p0 st.global.u32 [%mine + -0], ~(3 << 2); mov.u32 %r3, rest; ld.const.f32 %f0, [c];";

const PIECES: &str = "{ } [ ] ( ) , ; : ! @ | - + < > = . \" /* // \n _ 0 1 -1 3 64 4294967296 \
    -9223372036854775808 0f7FC00000 1e999 é %r1 %d1 %p1 %h1 %tid.x %clock64 %SP \
    .v2 .v4 .v8 .b8 .b16 .b64 .b128 .f64 .f16x2 .pred .s64 .u8 .shared .local \
    .param .reg .sat .wide .cc f k table";

/// Words and single marks.
fn tokens(text: &str) -> Vec<&str> {
    let is_word = |it: &u8| it.is_ascii_alphanumeric() || b"_%$".contains(it);
    let chunks = text.as_bytes().chunk_by(|a, b| (is_word(a) || *a == b'.') && is_word(b));
    chunks.map(|chunk| std::str::from_utf8(chunk).unwrap()).collect()
}

fn damaged(text: &str, dice: &mut Rng) -> String {
    let (mut tokens, pieces) = (tokens(text), Vec::from_iter(PIECES.split(' ')));
    for _ in 0..dice.usize(1..3) {
        let (at, other, piece) =
            (dice.usize(..tokens.len()), dice.usize(..tokens.len()), pieces[dice.usize(..pieces.len())]);
        match dice.u8(..5) {
            0 => tokens[at] = "",
            1 => tokens[at] = tokens[other],
            2 => tokens.insert(at, piece),
            _ => tokens[at] = piece,
        }
    }
    tokens.concat()
}

/// Returns whether the text was accepted.
fn attempt(text: &str, name: &str) -> bool {
    let kernel = match Module::parse(text).and_then(|module| module.kernel(name)) {
        Ok(kernel) => kernel,
        Err(Error::NoEntry(_)) => return false,
        Err(Error::Malformed { line, .. } | Error::Unsupported { line, .. }) => {
            assert!((1..=text.lines().count() + 1).contains(&(line as usize)), "line {line}");
            return false;
        }
    };
    let mut memory = Memory::default();
    let pointer = memory.allocate("all", 1 << 14).unwrap().to_le_bytes();
    let parameters: Vec<_> = pointer.into_iter().cycle().take(kernel.entry.parameter_bytes).collect();
    let options = Options { budget: Some(100_000), ..Options::default() };
    _ = kernel.launch(&mut memory, &Launch::new([1; 3], [40, 1, 1], &parameters), options);
    true
}

#[test]
fn damaged_text_never_panics() {
    let (bundle, whole, mut dice) = (Bundle::load(), text(ITEMS, BODY), Rng::with_seed(1));
    assert!(attempt(&whole, "k"));
    let rounds = std::env::var("KERNCASE_PTX_FUZZ").map_or(6000, |rounds| rounds.parse().unwrap());
    let accepted = (0..rounds).filter(|round| {
        let (text, name) = match round % 2 {
            0 => (damaged(&whole, &mut dice), "k"),
            _ => (bundle.text(&damaged(&dice.choice(&bundle.cases).unwrap().body, &mut dice)), "NAME"),
        };
        std::panic::catch_unwind(|| attempt(&text, name)).unwrap_or_else(|_| panic!("it panicked on\n{text}"))
    });
    assert!((rounds / 50..rounds / 2).contains(&accepted.count()));
}

const REGISTERS: usize = 6;

/// A structured program over `%v0` and the following, whose branches and loops depend on each thread's values.
enum Node {
    Copy(usize, usize),
    Constant(usize, u32),
    MultiplyAdd(usize, [usize; 3]),
    /// A copy that is guarded by the low bit of the last register.
    CopyIfOdd(usize, usize, usize),
    Exchange(usize, usize),
    If(usize, Vec<Node>, Vec<Node>),
    /// Runs once more than the two low bits of a register say.
    Repeat(usize, Vec<Node>),
}

impl Node {
    fn random(dice: &mut Rng, depth: u32) -> Vec<Self> {
        let one = |dice: &mut Rng| {
            let [a, b, c, d] = [(); 4].map(|()| dice.usize(..REGISTERS));
            match dice.u8(..if depth == 0 { 7 } else { 10 }) {
                0 | 1 => Self::Copy(a, b),
                2 => Self::Constant(a, dice.u32(..)),
                3 | 4 => Self::MultiplyAdd(a, [b, c, d]),
                5 => Self::CopyIfOdd(a, b, c),
                6 => Self::Exchange(a, b),
                7 | 8 => Self::If(a, Self::random(dice, depth - 1), Self::random(dice, depth - 1)),
                _ => Self::Repeat(a, Self::random(dice, depth - 1)),
            }
        };
        (0..dice.u8(1..8)).map(|_| one(dice)).collect()
    }

    fn ptx(nodes: &[Self]) -> String {
        let odd = |a: &usize| format!("and.b32 %r2, %v{a}, 1; setp.eq.u32 %p0, %r2, 1;");
        let one = |node: &Self| match node {
            Self::Copy(a, b) => format!("mov.u32 %v{a}, %v{b};"),
            Self::Constant(a, value) => format!("mov.u32 %v{a}, {value};"),
            Self::MultiplyAdd(a, [b, c, d]) => format!("mad.hi.u32 %v{a}, %v{b}, %v{c}, %v{d};"),
            Self::CopyIfOdd(a, b, c) => format!("{} @%p0 mov.u32 %v{a}, %v{b};", odd(c)),
            Self::Exchange(a, b) => {
                format!("mov.b64 %d0, {{%v{a}, %v{b}}}; mov.b64 %d1, %d0; mov.b64 {{%v{b}, %v{a}}}, %d1;")
            }
            Self::If(a, yes, no) => {
                format!("{{ {} @!%p0 bra NO; {} bra END; NO: {} END: }}", odd(a), Self::ptx(yes), Self::ptx(no))
            }
            Self::Repeat(a, body) => format!(
                "{{ .reg .s32 n; and.b32 n, %v{a}, 3; L: {} sub.s32 n, n, 1; setp.ge.s32 %p0, n, 0; @%p0 bra L; }}",
                Self::ptx(body)
            ),
        };
        nodes.iter().map(one).collect()
    }

    fn run(nodes: &[Self], values: &mut [u32; REGISTERS]) {
        for node in nodes {
            match *node {
                Self::Copy(a, b) => values[a] = values[b],
                Self::Constant(a, value) => values[a] = value,
                Self::MultiplyAdd(a, [b, c, d]) => {
                    values[a] = values[d].wrapping_add(((u64::from(values[b]) * u64::from(values[c])) >> 32) as u32);
                }
                Self::CopyIfOdd(a, b, c) => values[a] = values[if values[c] % 2 == 1 { b } else { a }],
                Self::Exchange(a, b) => values.swap(a, b),
                Self::If(a, ref yes, ref no) => Self::run(if values[a] % 2 == 1 { yes } else { no }, values),
                Self::Repeat(a, ref body) => (0..=values[a] % 4).for_each(|_| Self::run(body, values)),
            }
        }
    }
}

#[test]
fn divergent_programs_compute_what_each_thread_would_alone() {
    for seed in 0..300 {
        let mut dice = Rng::with_seed(seed);
        let (nodes, factors) = (Node::random(&mut dice, 3), [(); REGISTERS].map(|()| dice.u32(..)));
        let start = String::from_iter((0..REGISTERS).map(|nth| format!("mul.lo.u32 %v{nth}, %id, {};", factors[nth])));
        let digest = String::from_iter((1..REGISTERS).map(|nth| format!("mad.lo.u32 %v0, %v0, 31, %v{nth};")));
        let body =
            format!(".reg .u32 %v<{REGISTERS}>; {start} {} {digest} st.global.u32 [%mine], %v0;", Node::ptx(&nodes));
        let alone = |id: u32| {
            let mut values = factors.map(|factor| id.wrapping_mul(factor));
            Node::run(&nodes, &mut values);
            values.into_iter().fold(0, |digest: u32, value| digest.wrapping_mul(31).wrapping_add(value))
        };
        assert_eq!(output("", &body, 2, 70), table(140, alone), "seed {seed}");
    }
}
