//! Finds the part of a function's stack frame that can live in registers.
//!
//! Compilers reach a frame through `%SP` and `%SPL`. Nothing says where one variable ends and the next begins, so a
//! pointer to one may reach all that follow it. The slots below the lowest such pointer are safe to promote.

use crate::ptx::syntax::body::{Argument, Body, Statement};
use crate::ptx::syntax::declaration::Literal;
use crate::ptx::types::Type;

const MAX_PROMOTED_BYTES: i64 = 2048;

#[derive(Default)]
pub struct StackUse {
    /// How many bytes at the start of the frame are promoted.
    pub promoted: u32,
    /// The offsets whose address is taken.
    pub escapes: Vec<u32>,
}

pub fn is_stack_pointer(name: &str) -> bool {
    name == "%SP" || name == "%SPL"
}

pub fn is_depot(name: &str) -> bool {
    name.starts_with("__local_depot")
}

fn mentions_frame(argument: &Argument) -> bool {
    match argument {
        Argument::Name(name, _) | Argument::Not(name) | Argument::Minus(name) => {
            is_stack_pointer(name) || is_depot(name)
        }
        Argument::Vector(items) | Argument::List(items) | Argument::Address(items) => items.iter().any(mentions_frame),
        Argument::Pair(items) => items.iter().any(mentions_frame),
        Argument::Literal(_) => false,
    }
}

/// The offset and size of a load or store straight through the stack pointer.
fn direct_access(statement: &Statement) -> Option<(i64, i64)> {
    let mut words = statement.opcode.split('.');
    let (address, value) = match (words.next()?, &statement.arguments[..]) {
        ("ld", [value, Argument::Address(address)]) | ("st", [Argument::Address(address), value]) => (address, value),
        _ => return None,
    };
    let [Argument::Name(name, offset)] = address[..] else { return None };
    let elements = if let Argument::Vector(items) = value { items.len() } else { 1 };
    let size = i64::from(words.find_map(Type::named)?.bytes()) * elements as i64;
    (is_stack_pointer(name) && !mentions_frame(value) && size > 0 && offset % size == 0).then_some((offset, size))
}

pub fn stack_use(body: &Body, depot_bytes: u64) -> StackUse {
    let (mut accesses, mut escapes) = (Vec::new(), Vec::new());
    for statement in body.statements.iter().filter(|statement| statement.arguments.iter().any(mentions_frame)) {
        match (statement.opcode.as_str(), &statement.arguments[..]) {
            ("mov.u64", [Argument::Name("%SPL", 0), Argument::Name(depot, 0)]) if is_depot(depot) => {}
            ("cvta.local.u64", [Argument::Name("%SP", 0), Argument::Name("%SPL", 0)]) => {}
            ("add.u64", [to, Argument::Name(_, 0), Argument::Literal(Literal::Integer(at))]) if !mentions_frame(to) => {
                escapes.push((*at).clamp(0, depot_bytes as i64) as u32);
            }
            _ => match direct_access(statement) {
                Some(access) => accesses.push(access),
                None => escapes.push(0),
            },
        }
    }
    escapes.sort_unstable();
    escapes.dedup();
    let mut limit = escapes.first().map_or(depot_bytes as i64, |&first| first.into()).min(MAX_PROMOTED_BYTES) / 4 * 4;
    accesses.sort_unstable();
    for (offset, size) in accesses.into_iter().rev() {
        if offset < limit && offset + size > limit {
            limit = offset.max(0) / 4 * 4;
        }
    }
    StackUse { promoted: limit as u32, escapes }
}
