//! Calls, stack frames, module variables and the built-in functions.

use super::{fault, launch, output, table, text};
use crate::ptx::{Builtins, FaultKind, Launch, Memory, Module, Options};

/// Calls `function` with `%id`, and stores what it returns.
fn call(function: &str) -> String {
    format!(
        "{{ .param .b32 a; .param .b32 r; st.param.b32 [a], %id; call (r), {function}; ld.param.b32 %r2, [r]; }}
        st.global.u32 [%mine], %r2;"
    )
}

#[test]
fn recursion_goes_to_each_threads_own_depth() {
    let sum = ".func (.param .b32 r) sum(.param .b32 n) {
        .local .u32 kept; .reg .b32 %a, %b; .reg .pred %p;
        ld.param.u32 %a, [n]; st.local.u32 [kept], %a; mov.u32 %b, 0; setp.eq.u32 %p, %a, 0; @%p bra END;
        sub.u32 %a, %a, 1;
        { .param .b32 x; .param .b32 y; st.param.b32 [x], %a; call (y), sum, (x); ld.param.b32 %b, [y]; }
        END: ld.local.u32 %a, [kept]; add.u32 %b, %b, %a; st.param.b32 [r], %b; ret; }";
    assert_eq!(output(sum, &call("sum, (a)"), 2, 40), table(80, |id| id * (id + 1) / 2));
    let endless = ".func (.param .b32 r) f(.param .b32 n) { call (r), f, (n); }";
    assert_eq!(fault(endless, &call("f, (a)"), 1, 1).kind, FaultKind::StackOverflow);
}

#[test]
fn a_call_through_a_pointer_enters_each_threads_function() {
    let items = ".func (.reg .b32 r) twice(.reg .b32 n) { shl.b32 r, n, 1; }
        .func (.reg .b32 r) square(.reg .b32 n) { mul.lo.u32 r, n, n; }
        .global .u64 functions[3] = {twice, square};";
    let pick =
        |count| format!("rem.u32 %r3, %id, {count}; mad.wide.u32 %d0, %r3, 8, functions; ld.global.u64 %d1, [%d0];");
    let call = call("%d1, (a), prototype");
    assert_eq!(output(items, &(pick(2) + &call), 1, 50), table(50, |id| if id % 2 == 0 { 2 * id } else { id * id }));
    assert!(fault(items, &(pick(3) + &call), 1, 50).to_string().contains("the address of no function, in thread [2,"));
}

#[test]
fn promoted_slots_and_addressed_ones_keep_their_values() {
    let function = ".func (.param .b32 r) f(.param .b32 n) {
        .local .align 8 .b8 __local_depot0[24]; .reg .b64 %SP, %SPL, %x<3>; .reg .b32 %a<5>;
        mov.u64 %SPL, __local_depot0; cvta.local.u64 %SP, %SPL; ld.param.u32 %a0, [n];
        st.u64 [%SP+0], 0x0102030405060708; st.u8 [%SP+5], %a0;
        st.u32 [%SP+16], 1000; st.u32 [%SP+20], 2000;
        add.u64 %x0, %SP, 16; and.b32 %a1, %a0, 1; mad.wide.u32 %x1, %a1, 4, %x0; ld.u32 %a2, [%x1];
        ld.s8 %a3, [%SP+5]; ld.u16 %a4, [%SP+6];
        add.u32 %a2, %a2, %a3; add.u32 %a2, %a2, %a4; st.param.b32 [r], %a2; }";
    let expected = table(200, |id| (1000 + id % 2 * 1000 + 0x0102).wrapping_add(id as i8 as u32));
    assert_eq!(output(function, &call("f, (a)"), 1, 200), expected);
    let kernel = Module::parse(&text(function, &call("f, (a)"))).unwrap().kernel("k").unwrap();
    assert_eq!((&kernel.functions[1].local, &kernel.functions[1].local_starts[..]), (&(16..24), &[16][..]));
}

#[test]
fn a_parameter_can_be_read_through_its_address() {
    let function = ".func (.param .b32 r) f(.param .b32 n) {
        .reg .b64 %x; .reg .b32 %a; mov.b64 %x, n; ld.param.u8 %a, [%x + 1]; st.param.b32 [r], %a; }";
    assert_eq!(output(function, &call("f, (a)"), 1, 600), table(600, |id| id >> 8));
}

#[test]
fn one_load_may_reach_every_space() {
    let body = ".shared .u32 s; .local .u32 l; st.shared.u32 [s], 1; st.local.u32 [l], %id;
        cvta.shared.u64 %d0, s; cvta.local.u64 %d1, l; cvta.const.u64 %d2, c; rem.u32 %r2, %id, 3;
        setp.eq.u32 %p0, %r2, 1; @%p0 mov.u64 %d0, %d1; setp.eq.u32 %p0, %r2, 2; @%p0 mov.u64 %d0, %d2;
        ld.u32 %r3, [%d0]; st.u32 [%mine], %r3;";
    assert_eq!(output(".const .u32 c = 77;", body, 1, 40), table(40, |id| [1, id, 77][id as usize % 3]));
}

#[test]
fn variables_start_with_their_initializers_and_outlive_a_launch() {
    let items = ".global .u16 grid[2][3] = {{1, 2}, {4, 5, 6}}; .global .u64 pointer = generic(grid) + 8;";
    let body = "ld.global.u64 %d0, [pointer]; ld.u16 %r2, [%d0]; add.u32 %r2, %r2, 10; st.u16 [%d0], %r2;";
    let (module, mut memory) = (Module::parse(&text(items, body)).unwrap(), Memory::default());
    for _ in 0..2 {
        let launch = Launch::new([1; 3], [1; 3], &[0; 8]);
        module.kernel("k").unwrap().launch(&mut memory, &launch, Options::default()).unwrap();
    }
    let ((address, size), mut values) = (memory.variable(&module, "grid").unwrap().unwrap(), [0u16; 6]);
    memory.read(address, bytemuck::cast_slice_mut(&mut values)).unwrap();
    assert_eq!((size, values), (12, [1, 2, 0, 4, 25, 6]));
}

fn string(name: &str, text: &str) -> String {
    format!(".global .b8 {name}[] = {{{}0}};", String::from_iter(text.bytes().map(|byte| format!("{byte}, "))))
}

/// What `vprintf` makes of one argument, which `store` puts at `buffer`.
fn printed(format: &str, store: &str, blocks: u32) -> String {
    let items =
        string("format", format) + &string("word", "text") + ".extern .func vprintf(.param .b64 f, .param .b64 a);";
    let body = format!(
        ".local .align 8 .b8 buffer[16]; st.local.{store}; cvta.local.u64 %d0, buffer; mov.u64 %d1, format;
        call vprintf, (%d1, %d0);"
    );
    launch(&text(&items, &body), blocks, 1, Options::default()).0.unwrap().output
}

#[test]
fn printf_formats_as_c_does() {
    for (format, store, expected) in [
        ("[%5d] 100%%", "u32 [buffer], -42", "[  -42] 100%"),
        ("%+05i", "u32 [buffer], 7", "+0007"),
        ("%-6.3u|", "u32 [buffer], 7", "007   |"),
        ("%#X", "u32 [buffer], 255", "0XFF"),
        ("%hhd", "u32 [buffer], 255", "-1"),
        ("%llu", "u64 [buffer], -1", "18446744073709551615"),
        ("%*c", "v2.u32 [buffer], {3, 65}", "  A"),
        ("%d %.2s", "v2.u64 [buffer], {5, word}", "5 te"),
        ("%8.3f", "f64 [buffer], -2.0005", "  -2.001"),
        ("%E", "f64 [buffer], 1234.5", "1.234500E+03"),
        ("%g %g", "v2.f64 [buffer], {0.0001, 1e6}", "0.0001 1e+06"),
        ("%a", "f64 [buffer], 0.75", "0x1.8p-1"),
        ("%05f", "f64 [buffer], 0dFFF0000000000000", " -inf"),
        ("%y", "u32 [buffer], 0", "%y"),
    ] {
        assert_eq!(printed(format, store, 1), expected, "{format}");
    }
    let in_order = String::from_iter((0..3000).map(|block| format!("{block} ")));
    assert!(printed("%d ", "u32 [buffer], %id", 3000) == in_order);
}

#[test]
fn a_failed_assertion_says_what_and_where() {
    let strings = string("what", "n > 0") + &string("file", "a.cu") + &string("name", "f");
    let items =
        strings + ".extern .func __assertfail(.reg .b64 a, .reg .b64 b, .reg .b32 c, .reg .b64 d, .reg .b64 e);";
    let body = "setp.eq.u32 %p0, %id, 37; @%p0 call __assertfail, (what, file, 12, name, 1);";
    let message = fault(&items, body, 2, 32).to_string();
    assert!(
        message.starts_with("a.cu:12: f: assertion `n > 0` failed, in thread [5, 0, 0] of block [1, 0, 0]"),
        "{message}"
    );
}

#[test]
fn malloc_reuses_what_was_freed() {
    let items = ".extern .func (.reg .b64 p) malloc(.reg .b64 n); .extern .func free(.reg .b64 p);";
    let body = "call (%d0), malloc, (5000000); call (%d1), malloc, (5000000); st.u32 [%d0 + 4999996], 3;
        ld.u32 %r2, [%d0 + 4999996]; setp.eq.u64 %p0, %d1, 0; @%p0 st.global.u32 [%mine], %r2; call free, (%d0);";
    assert_eq!(output(items, body, 3, 1), [3; 3]);
}

#[test]
fn the_caller_can_add_built_in_functions() {
    let text = text(".extern .func (.param .b32 r) negate(.param .b32 n);", &call("negate, (a)"));
    assert!(Module::parse(&text).unwrap().kernel("k").err().unwrap().to_string().contains("lacks `call negate`"));
    let mut builtins = Builtins::default();
    builtins.add("negate", |call| {
        call.set_result(call.argument(0).wrapping_neg());
        Ok(())
    });
    let (kernel, mut memory) =
        (Module::with_builtins(&text, builtins).unwrap().kernel("k").unwrap(), Memory::default());
    let (out, mut words) = (memory.allocate("out", 12).unwrap(), [0i32; 3]);
    kernel.launch(&mut memory, &Launch::new([1; 3], [3, 1, 1], &out.to_le_bytes()), Options::default()).unwrap();
    memory.read(out, bytemuck::cast_slice_mut(&mut words)).unwrap();
    assert_eq!(words, [0, -1, -2]);
}
