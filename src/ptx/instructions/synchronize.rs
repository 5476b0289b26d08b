//! Barriers and fences. Memory is always consistent here, so a fence matters only to an observer.

use super::memory::{ORDERS, SCOPES};
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::kernel::{Action, Flow, Reduction, WarpKind};
use crate::ptx::observer::{Event, Order, Scope};
use crate::ptx::types::{B32, Type, U32};

pub fn barrier(it: &mut Decoder) -> Result<()> {
    if it.flag("warp") {
        it.needed(|it| it.one_of(&["sync"]))?;
        it.arity(1)?;
        let mask = it.source(0, B32)?;
        it.emit(Flow::Collective, &[], &[mask], Action::Warp(WarpKind::Barrier, Box::new(|_| ())));
        return Ok(());
    }
    it.flag("cta");
    it.flag("aligned");
    let kind = it.needed(|it| it.one_of(&["sync", "arrive", "red"]))?;
    it.require(!it.statement.opcode.contains("cluster"))?;
    let (mut destinations, mut reduction) = (Vec::new(), None);
    if kind == "red" {
        let reductions = [("popc", Reduction::Count), ("and", Reduction::All), ("or", Reduction::Any)];
        reduction = Some(it.needed(|it| it.choice(&reductions))?);
        let ty = it.ty_among("u32 pred")?;
        destinations.push(it.destination(0, ty)?);
    }
    let first = destinations.len();
    let has_count = it.arguments().len() > 1 + 2 * first;
    it.arity(1 + 2 * first + usize::from(has_count))?;
    let mut sources =
        vec![it.source(first, U32)?, if has_count { it.source(first + 1, U32)? } else { it.literal(0, 32) }];
    if reduction.is_some() {
        sources.push(it.source(it.arguments().len() - 1, Type::Pred)?);
    }
    it.emit(Flow::Collective, &destinations, &sources, Action::Barrier { waits: kind != "arrive", reduction });
    Ok(())
}

pub fn fence(it: &mut Decoder) -> Result<()> {
    if it.flag("proxy") {
        // There is one path to memory, so nothing lies between proxies.
        it.needed(|it| it.one_of(&["alias", "async"]))?;
        it.space();
        return it.arity(0);
    }
    it.flag("mbarrier_init");
    let is_sequential = it.name == "membar" || it.flag("sc");
    let order = if is_sequential { Order::Sequential } else { it.choice(&ORDERS).unwrap_or(Order::AcquireRelease) };
    let scope = it.needed(|it| it.choice(&SCOPES).or(it.choice(&[("gl", Scope::Device)])))?;
    emit_fence(it, order, scope);
    it.arity(0)
}

pub fn emit_fence(it: &mut Decoder, order: Order, scope: Scope) {
    it.effect(Flow::Effect, &[], &[], move |block, _, active| {
        block.tell(active.lanes, &Event::Fence { order, scope });
        Ok(())
    });
}

/// Instructions that affect only timing. Launches never overlap, so none needs to wait for another.
pub fn pause(it: &mut Decoder) -> Result<()> {
    it.one_of(&["u32", "mask", "wait", "launch_dependents"]);
    Ok(())
}
