//! Branches, calls and exits.

use crate::ptx::builtins::{Builtin, Call};
use crate::ptx::decode::{Decoder, Storage};
use crate::ptx::error::{Error, FaultKind, Result};
use crate::ptx::kernel::{Action, Flow, Operand};
use crate::ptx::machine::Trouble;
use crate::ptx::syntax::body::Argument;
use crate::ptx::syntax::declaration::Declaration;
use crate::ptx::types::{B32, B64, U32};

fn name_at<'a>(it: &Decoder<'a, '_>, nth: usize) -> Result<&'a str> {
    match it.argument(nth)? {
        Argument::Name(name, 0) => Ok(name),
        _ => Err(it.malformed(format!("operand {} must be a name", nth + 1))),
    }
}

pub fn branch(it: &mut Decoder) -> Result<()> {
    it.flag("uni");
    if it.name == "bra" {
        it.arity(1)?;
        let target = it.label(name_at(it, 0)?)?;
        it.emit(Flow::Branch, &[], &[], Action::Jump(target));
    } else {
        it.needed(|it| it.one_of(&["idx"]))?;
        let (index, targets) = (it.source(0, U32)?, it.branch_targets(name_at(it, 1)?)?);
        it.emit(Flow::Branch, &[], &[index], Action::JumpTable(targets));
    }
    Ok(())
}

pub fn leave(it: &mut Decoder) -> Result<()> {
    it.flag("uni");
    it.arity(0)?;
    match it.name {
        "trap" | "brkpt" => {
            it.effect(Flow::Branch, &[], &[], |_, _, active| Err(Trouble::new(active.lanes.leader(), FaultKind::Trap)));
        }
        "ret" if !it.is_entry => it.emit(Flow::Call, &[], &[], Action::Return),
        _ => it.emit(Flow::Branch, &[], &[], Action::Exit),
    }
    Ok(())
}

/// The words of each of a call's arguments or results. `declared` is empty if the callee is not known.
fn words(
    it: &mut Decoder,
    items: &[Argument],
    declared: &[Declaration],
    are_results: bool,
) -> Result<Vec<Vec<Operand>>> {
    let mut all = Vec::new();
    for (nth, item) in items.iter().enumerate() {
        let whole = match (item, if let Argument::Name(name, 0) = item { it.storage(name)? } else { None }) {
            (_, Some(Storage::Columns { first, size })) => first.with_bits(size * 8),
            (_, Some(Storage::Register(register))) => register,
            _ if are_results => return Err(it.malformed("a result is neither a parameter nor a register")),
            (other, _) => it.value(other, declared.get(nth).map_or(B32, |declared| declared.ty))?,
        };
        all.push(whole.each_word().collect());
    }
    Ok(all)
}

fn fits(passed: &[Vec<Operand>], declared: &[Declaration]) -> bool {
    passed.iter().map(|words| words.len() as u64).eq(declared.iter().map(|it| it.size.div_ceil(4)))
}

pub fn call(it: &mut Decoder) -> Result<()> {
    it.flag("uni");
    let (results, rest) = match it.arguments() {
        [Argument::List(results), rest @ ..] => (&results[..], rest),
        rest => (&[][..], rest),
    };
    let name = name_at(it, it.arguments().len() - rest.len())?;
    let arguments = if let Some(Argument::List(arguments)) = rest.get(1) { &arguments[..] } else { &[] };
    let results = words(it, results, &[], true)?;
    let Some(Storage::Function(symbol)) = it.storage(name)? else {
        let mut sources = words(it, arguments, &[], false)?.concat();
        sources.push(it.value(&rest[0], B64)?);
        it.linker.calls_by_pointer = true;
        it.emit(Flow::Call, &results.concat(), &sources, Action::Call(None));
        return Ok(());
    };
    let head = &it.linker.outline.functions[symbol];
    let arguments = words(it, arguments, &head.parameters, false)?;
    let is_opencl = it.linker.outline.is_opencl;
    if head.body.is_none() && is_opencl && name != "printf" {
        super::opencl::call(it, name, &arguments, &results.concat())?;
    } else if head.body.is_none() {
        let missing = || Error::unsupported(it.statement.line, format!("call {name}"));
        let builtin = it.linker.builtins.find(name).ok_or_else(missing)?;
        call_builtin(it, builtin, arguments, &results.concat());
    } else if (head.is_entry && (!is_opencl || it.linker.function(symbol) == 0))
        || !fits(&arguments, &head.parameters)
        || !(results.is_empty() || fits(&results, &head.results))
    {
        return Err(it.malformed(format!("the call does not fit `{name}`")));
    } else {
        let function = it.linker.function(symbol);
        it.emit(Flow::Call, &results.concat(), &arguments.concat(), Action::Call(Some(function)));
    }
    Ok(())
}

fn call_builtin(it: &mut Decoder, builtin: Builtin, arguments: Vec<Vec<Operand>>, results: &[Operand]) {
    it.linker.kernel.needs_heap |= builtin.uses_heap;
    it.linker.kernel.blocks_communicate |= builtin.uses_heap;
    let lengths: Vec<_> = arguments.iter().map(Vec::len).collect();
    it.effect(Flow::Effect, results, &arguments.concat(), move |block, instruction, active| {
        active
            .lanes
            .threads()
            .try_for_each(|thread| (builtin.run)(&mut Call::new(block, instruction, &lengths, thread)))
    });
}
