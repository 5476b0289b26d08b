//! Reading modules and fatbins, and the host's access to memory.

use super::{HEADER, output, text};
use crate::ptx::{Error, FatbinError, Memory, Module, Space, ptx_of_fatbin};

fn error(text: &str) -> Error {
    Module::parse(text).and_then(|module| module.kernel("k")).err().unwrap()
}

#[test]
fn an_entry_gives_the_layout_of_its_parameters() {
    let text = format!(
        "{HEADER}.entry k(.param .u8 a, .param .u64 .ptr .shared .align 4 b,
            .param .align 16 .b8 c[20]) .maxntid 8, 4 {{}}"
    );
    let module = Module::parse(&text).unwrap();
    let entry = module.entries().next().unwrap();
    let layout: Vec<_> = entry.parameters.iter().map(|it| (it.offset, it.size, it.points_to)).collect();
    assert_eq!(layout, [(0, 1, None), (8, 8, Some(Space::Shared)), (16, 20, None)]);
    assert_eq!((entry.parameter_bytes, entry.max_threads), (36, Some(32)));
}

#[test]
fn what_the_kernel_does_not_reach_does_no_harm() {
    let items = ".global .texref old; .func other() { wgmma.fence.sync.aligned; not even PTX }";
    assert_eq!(output(items, "st.global.u32 [%mine], (1 << 4) + 2 * 3; // }", 1, 1), [22]);
}

#[test]
fn unknown_instructions_and_modifiers_are_named() {
    for opcode in ["wgmma.fence.sync.aligned", "add.strange.u32", "mul.u32", "barrier.cluster.arrive", "div.f32"] {
        let found = error(&text("", &format!("{opcode} %r0, %r1, %r2;")));
        assert_eq!(found, Error::Unsupported { line: 9, instruction: opcode.into() });
    }
}

#[test]
fn malformed_text_is_reported_with_its_line() {
    let deep = format!("mov.u32 %r0, {}1;", "(".repeat(100_000));
    let calls = ".param .b8 a[500000];".to_owned() + &"call %d0, (a), p;".repeat(10_000);
    for (body, expected) in [
        ("add.u32 %r0, %r1;", "expected 3 operands, found 2 in `add.u32`"),
        ("add.u64 %d0, %r1, 1;", "`%r1` has the wrong size in `add.u64`"),
        ("mov.u32 %r9, 0;", "`%r9` is not a declared register in `mov.u32`"),
        ("bra NOWHERE;", "`NOWHERE` is not a label in `bra`"),
        ("mov.u32 %r0 1;", "expected `,` or `;`, found `1`"),
        (".local .b8 l[99999999]; st.local.u8 [l], 0;", "`l` does not fit in local memory"),
        (".shared .b8 s[4294967296][4294967296];", "the variable is too large for any device"),
        (&calls, "the kernel has too many operands or constants for the engine"),
        (&deep, "brackets nest too deeply"),
    ] {
        assert_eq!(error(&text("", body)), Error::Malformed { line: 9, message: expected.into() });
    }
    assert_eq!(error(HEADER), Error::NoEntry("k".into()));
    assert!(error("int main() {}").to_string().starts_with("line 1 of the PTX: expected `.version`"));
}

#[test]
fn a_huge_family_of_registers_costs_nothing() {
    let body = ".reg .b32 %many<4000000000>; mov.u32 %many3999999999, 5; st.global.u32 [%mine], %many3999999999;";
    assert_eq!(output("", body, 1, 1), [5]);
}

/// Members are given by kind, architecture, flags and text.
fn fatbin(members: &[(u8, u8, u16, &str)]) -> Vec<u8> {
    let mut body = Vec::new();
    for &(kind, arch, flags, text) in members {
        let payload = match flags {
            0x2000 => lz4_flex::block::compress(text.as_bytes()),
            0x8000 => zstd::bulk::compress(text.as_bytes(), 1).unwrap(),
            _ => text.into(),
        };
        let (len, arch) = (payload.len() as u64, u64::from(arch) << 32);
        let header = [u64::from(kind) | 64 << 32, len, len, arch, 0, flags.into(), 0, text.len() as u64];
        body.extend([bytemuck::bytes_of(&header), &payload].concat());
    }
    [bytemuck::bytes_of(&[0x0010_0001_ba55_ed50, body.len() as u64]), &body].concat()
}

#[test]
fn a_fatbin_gives_the_newest_ptx_that_the_device_takes() {
    let bytes = fatbin(&[(2, 90, 0, "cubin"), (1, 70, 0, "old\0\0"), (1, 80, 0x2000, "fits"), (1, 100, 0x8000, "new")]);
    assert_eq!([60, 90, 120].map(|arch| ptx_of_fatbin(&bytes, arch).unwrap()), ["old", "fits", "new"]);
    assert_eq!(ptx_of_fatbin(&fatbin(&[(2, 90, 0, "cubin")]), 90), Err(FatbinError::NoPtx));
    assert!((0..bytes.len()).all(|len| ptx_of_fatbin(&bytes[..len], 90) == Err(FatbinError::Damaged)));
}

#[test]
fn the_host_reads_and_writes_any_range() {
    let (mut memory, mut model, mut dice) = (Memory::default(), [0; 37], fastrand::Rng::with_seed(1));
    let start = memory.allocate("bytes", model.len()).unwrap();
    for round in 0..2000 {
        let first = dice.usize(..=model.len());
        let part = &mut model[first..dice.usize(first..=37)];
        if round % 2 == 0 {
            dice.fill(part);
            memory.write(start + first as u64, part).unwrap();
        } else {
            let mut bytes = vec![0; part.len()];
            memory.read(start + first as u64, &mut bytes).unwrap();
            assert_eq!(bytes, part);
        }
    }
    assert!(memory.write(start + 36, &[0; 2]).is_err() && memory.read(start - 1, &mut [0]).is_err());
}
