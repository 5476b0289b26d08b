//! Launches that end early, and what they say.

use super::{fault, launch, output, text};
use crate::ptx::{FaultKind, Memory, Options, Space};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

const COUNTING: &str = "mov.u64 %d0, 0; L: add.u64 %d0, %d0, 1; setp.ne.u64 %p0, %d0, LIMIT; @%p0 bra L;";

#[test]
fn a_wild_address_names_the_first_block_and_the_source_lines() {
    let items = ".file 1 \"main.cu\" .file 2 \"/include\" \"helper.h\"
        .func poke(.reg .b64 p) { .loc 2 30 1
        .loc 2 7 1, function_name $L__info, inlined_at 2 30 1
        st.u32 [p], 1; }";
    let body = "setp.lt.u32 %p0, %id, 9003; selp.u64 %d0, %mine, 16, %p0; .loc 1 12 5
        call poke, (%d0);";
    assert_eq!(
        fault(items, body, 5000, 4).to_string(),
        "illegal address: a write of 4 bytes at 0x10 in global memory, in thread [3, 0, 0] of block [2250, 0, 0], \
        at /include/helper.h:7, called from /include/helper.h:30, called from main.cu:12"
    );
}

#[test]
fn stray_accesses_fault_by_their_kind() {
    let wild = |body| match fault("", body, 1, 64).kind {
        FaultKind::WildAddress { space, write, .. } => Some((space, write)),
        _ => None,
    };
    assert_eq!(wild("ld.global.u32 %r2, [%mine + 4];"), Some((Space::Global, false)));
    assert_eq!(wild("st.global.u32 [%mine - 4], 0;"), Some((Space::Global, true)));
    assert_eq!(wild("mad.wide.u32 %d0, %t, 0x80000000, %out; ld.global.u8 %r2, [%d0];"), Some((Space::Global, false)));
    assert_eq!(wild(".shared .u32 s[2], next[99]; st.shared.u32 [s + 8], 0;"), Some((Space::Shared, true)));
    assert_eq!(wild(".local .u32 l[2]; ld.local.u32 %r2, [l + 100000];"), Some((Space::Local, false)));
    assert!(matches!(fault("", "ld.global.u64 %d0, [%mine];", 1, 2).kind, FaultKind::Misaligned { size: 8, .. }));
    assert_eq!(fault("", "trap;", 1, 1).kind, FaultKind::Trap);
}

#[test]
fn a_speculative_read_beside_a_shared_array_gives_zero() {
    let body = ".shared .u32 s[2]; st.shared.u32 [s + 4], 5; mad.lo.u32 %r2, %t, 4, s; ld.shared.u32 %r3, [%r2 + 4];
        st.global.u32 [%mine], %r3;";
    assert_eq!(output("", body, 1, 3), [5, 0, 0]);
}

#[test]
fn a_launch_that_does_not_fit_is_refused() {
    assert!(fault("", "", 1, 1025).to_string().contains("at most 1024 threads"));
    assert!(fault("", "", 0, 1).to_string().contains("a grid of [0, 1, 1]"));
    let bounded = text("", "").replace("out) {", "out) .reqntid 8, 2 {");
    assert!(
        launch(&bounded, 1, 16, Options::default()).0.unwrap_err().to_string().contains("needs a block of [8, 2, 1]")
    );
    assert_eq!(Memory::default().allocate("huge", usize::MAX), Err(FaultKind::OutOfMemory(u64::MAX)));
}

#[test]
fn a_budget_ends_a_launch_at_the_same_point_every_time() {
    let run = || {
        launch(
            &text("", &COUNTING.replace("LIMIT", "0")),
            9,
            32,
            Options { budget: Some(10_000), ..Options::default() },
        )
    };
    let fault = run().0.unwrap_err();
    assert!(fault.kind == FaultKind::Budget && (10_000..10_200).contains(&fault.instructions), "{fault:?}");
    assert_eq!(run().0.unwrap_err(), fault);
}

#[test]
fn a_deadline_or_a_flag_ends_a_launch() {
    let kind = |limit, blocks, options| {
        launch(&text("", &COUNTING.replace("LIMIT", limit)), blocks, 32, options).0.unwrap_err().kind
    };
    let within =
        |millis| Options { deadline: Some(Instant::now() + Duration::from_millis(millis)), ..Options::default() };
    assert_eq!(kind("0", 1, within(20)), FaultKind::Deadline);
    assert!(matches!(kind("99", 1 << 26, within(600)), FaultKind::TooSlow { estimate } if estimate.as_secs() > 1));
    assert_eq!(
        kind("0", 1, Options { cancel: Some(&AtomicBool::new(true)), ..Options::default() }),
        FaultKind::Cancelled
    );
}

#[test]
fn only_the_chosen_blocks_run() {
    let options = Options { blocks: Some(&[3, 1]), ..Options::default() };
    assert_eq!(launch(&text("", "st.global.u32 [%mine], 1;"), 5, 1, options).1, [0, 1, 0, 1, 0]);
}

#[test]
fn the_report_says_when_a_gpu_may_give_other_bits() {
    let inexact = |body: &str| {
        let report = launch(&text("", body), 1, 1, Options::default()).0.unwrap();
        (report.inexact.approximate, report.inexact.fusable)
    };
    assert_eq!(inexact("ex2.approx.f32 %f0, %f1;"), (true, false));
    assert_eq!(inexact("bra END; ex2.approx.f32 %f0, %f1; END: add.f32 %f0, %f1, %f1;"), (false, false));
    assert_eq!(inexact("mul.f32 %f0, %f1, %f1; add.f32 %f2, %f0, %f1;"), (false, true));
    assert_eq!(inexact("mul.rn.f32 %f0, %f1, %f1; add.f32 %f2, %f0, %f1;"), (false, false));
}
