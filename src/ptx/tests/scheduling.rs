//! Divergence, barriers, warp operations, and threads and blocks that wait for each other.

use super::{fault, launch, output, table, text};
use crate::ptx::{FaultKind, Launch, Memory, Module, Options, Wait};

#[test]
fn threads_leave_a_loop_at_their_own_times() {
    let body = "mov.u32 %r2, 0; mov.u32 %r3, 0;
        L: add.u32 %r3, %r3, %r2; add.u32 %r2, %r2, 1; setp.le.u32 %p0, %r2, %id; @%p0 bra L;
        st.global.u32 [%mine], %r3;";
    assert_eq!(output("", body, 3, 70), table(210, |id| id * (id + 1) / 2));
}

#[test]
fn threads_meet_again_after_a_branch() {
    let body = "and.b32 %r2, %t, 1; setp.eq.u32 %p0, %r2, 0; @%p0 bra EVEN;
        activemask.b32 %r3; bra JOIN;
        EVEN: activemask.b32 %r3;
        JOIN: activemask.b32 %r4; xor.b32 %r3, %r3, %r4; st.global.u32 [%mine], %r3;";
    assert_eq!(output("", body, 1, 32), table(32, |id| if id % 2 == 0 { 0xaaaa_aaaa } else { 0x5555_5555 }));
}

#[test]
fn a_jump_table_sends_each_thread_its_own_way() {
    let body = "rem.u32 %r2, %t, 3; WAYS: .branchtargets A, B, C; brx.idx %r2, WAYS;
        A: st.global.u32 [%mine], 10; exit; B: st.global.u32 [%mine], 20; exit; C: st.global.u32 [%mine], 30;";
    assert_eq!(output("", body, 1, 40), table(40, |id| 10 + id % 3 * 10));
}

#[test]
fn a_barrier_counts_exited_threads_and_joins_different_instructions() {
    let body = ".shared .u32 s[64]; mov.u32 %r2, s; mad.lo.u32 %r3, %t, 4, %r2;
        setp.ge.u32 %p0, %t, 64; @%p0 bra END; setp.lt.u32 %p1, %t, 32; @%p1 bra LOW;
        st.shared.u32 [%r3], %t; barrier.sync 0; ld.shared.u32 %r4, [%r3 - 128]; bra STORE;
        LOW: st.shared.u32 [%r3], %t; barrier.sync 0; ld.shared.u32 %r4, [%r3 + 128];
        STORE: st.global.u32 [%mine], %r4; END: membar.cta;";
    assert_eq!(output("", body, 1, 96), table(96, |id| if id < 64 { id ^ 32 } else { 0 }));
}

#[test]
fn a_named_barrier_hands_data_from_one_warp_to_another() {
    let body = ".shared .u32 s; setp.ge.u32 %p0, %t, 64; @%p0 bra ALL; setp.ge.u32 %p1, %t, 32; @%p1 bra GIVE;
        bar.sync 1, 64; ld.shared.u32 %r2, [s]; st.global.u32 [%mine], %r2; bra ALL;
        GIVE: st.shared.u32 [s], 7; bar.arrive 1, 64;
        ALL: bar.sync 0;";
    assert_eq!(output("", body, 1, 96), table(96, |id| if id < 32 { 7 } else { 0 }));
}

#[test]
fn a_shuffle_pairs_lanes_that_are_on_different_paths() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 bra LOW;
        add.u32 %r2, %t, 100; shfl.sync.bfly.b32 %r3, %r2, 16, 31, -1; st.global.u32 [%mine], %r3; exit;
        LOW: shfl.sync.bfly.b32 %r4, %t, 16, 31, -1; st.global.u32 [%mine], %r4;";
    assert_eq!(output("", body, 1, 32), table(32, |id| if id < 16 { id + 116 } else { id - 16 }));
}

#[test]
fn every_thread_gets_its_turn_at_a_lock() {
    let body = "LOCK: atom.global.cas.b32 %r2, [lock], 0, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra LOCK;
        ld.global.u32 %r3, [%out]; add.u32 %r3, %r3, 1; st.global.u32 [%out], %r3;
        atom.global.exch.b32 %r2, [lock], 0;";
    assert_eq!(output(".global .u32 lock;", body, 5, 64)[0], 320);
}

#[test]
fn a_block_may_wait_for_a_later_one() {
    let body = "mov.u32 %r3, 0; setp.eq.u32 %p0, %id, 49; @%p0 bra DONE;
        POLL: ld.volatile.global.u32 %r3, [%mine + 4]; setp.eq.u32 %p0, %r3, 0; @%p0 bra POLL;
        DONE: add.u32 %r3, %r3, 1; st.volatile.global.u32 [%mine], %r3;";
    assert_eq!(output("", body, 10, 5), table(50, |id| 50 - id));
}

#[test]
fn a_cooperative_launch_has_a_workspace_for_a_grid_barrier() {
    let body = "mov.u32 %r2, %envreg1; mov.u32 %r3, %envreg2; mov.b64 %d0, {%r3, %r2};
        red.add.u32 [%d0 + 4], 1;
        POLL: ld.acquire.gpu.u32 %r4, [%d0 + 4]; setp.lt.u32 %p0, %r4, 12; @%p0 bra POLL;
        st.global.u32 [%mine], %r4;";
    let kernel = Module::parse(&text("", body)).unwrap().kernel("k").unwrap();
    let (mut memory, mut words) = (Memory::default(), [0u32; 12]);
    let out = memory.allocate("out", 48).unwrap().to_le_bytes();
    let mut run = |blocks| {
        let launch = Launch { cooperative: true, ..Launch::new([blocks, 1, 1], [4, 1, 1], &out) };
        kernel.launch(&mut memory, &launch, Options::default())
    };
    assert!(run(3).is_ok() && run(3).is_ok());
    assert!(run(5000).unwrap_err().to_string().contains("at most 4224 blocks"));
    memory.read(u64::from_le_bytes(out), bytemuck::cast_slice_mut(&mut words)).unwrap();
    assert_eq!(words, [12; 12]);
}

#[test]
fn an_mbarrier_holds_threads_until_its_phase_ends() {
    let body = ".shared .b64 gate; .shared .u32 s; setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [gate], 64;
        bar.sync 0; setp.eq.u32 %p1, %t, 63; @%p1 bra LATE;
        mbarrier.arrive.shared.b64 %d0, [gate];
        POLL: mbarrier.test_wait.shared.b64 %p2, [gate], %d0; @!%p2 bra POLL;
        ld.shared.u32 %r2, [s]; st.global.u32 [%mine], %r2; exit;
        LATE: st.shared.u32 [s], 9; mbarrier.arrive.shared.b64 _, [gate];";
    assert_eq!(output("", body, 2, 64), table(128, |id| if id % 64 == 63 { 0 } else { 9 }));
}

#[test]
fn deadlocks_are_reported() {
    let split = "setp.lt.u32 %p0, %t, 8; @%p0 bra OTHER;";
    for (body, wait) in [
        (format!("{split} bar.sync 0; exit; OTHER: bar.sync 1;"), Wait::Barrier),
        (format!("{split} bar.sync 0; exit; OTHER: bar.warp.sync -1;"), Wait::Warp),
        ("POLL: ld.volatile.global.u32 %r2, [%out]; setp.eq.u32 %p0, %r2, 0; @%p0 bra POLL;".into(), Wait::Memory),
        ("FOREVER: bra FOREVER;".into(), Wait::Memory),
    ] {
        assert_eq!(fault("", &body, 3, 64).kind, FaultKind::Deadlock(wait), "{body}");
    }
}

#[test]
fn a_long_loop_that_polls_and_ends_is_no_deadlock() {
    let body = "mov.u32 %r2, 0;
        L: ld.volatile.global.u32 %r3, [flag]; add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 5000; @%p0 bra L;
        st.global.u32 [%mine], %r2;";
    assert_eq!(output(".global .u32 flag;", body, 2, 2), [5000; 4]);
}

#[test]
fn results_do_not_depend_on_the_number_of_cores() {
    let sums = "cvt.rn.f32.u32 %f0, %id; sqrt.rn.f32 %f0, %f0; red.global.add.f32 [%out], %f0;";
    let unset = ".shared .u32 s; ld.shared.u32 %r2, [s]; add.u32 %r2, %r2, %r8; st.global.u32 [%mine], %r2;
        bar.sync 0; st.shared.u32 [s], %id; mov.u32 %r8, %clock;";
    let bytes = "cvt.u64.u32 %d0, %id; add.u64 %d0, %d0, %out; st.global.u8 [%d0], %id;";
    for body in [sums, unset, bytes] {
        let on = |cores| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(cores).build().unwrap();
            pool.install(|| launch(&text("", body), 5000, 3, Options::default()))
        };
        assert!(on(1) == on(7), "{body}");
    }
}
