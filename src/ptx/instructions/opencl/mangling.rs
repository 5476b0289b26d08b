//! Reads a built-in function's name and the types of its parameters from its symbol.

use crate::ptx::types::{Space, Type};

/// A scalar or a vector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub ty: Type,
    pub lanes: u32,
}

impl Shape {
    /// A vector of three takes the room of four.
    pub fn bytes(self) -> u32 {
        self.ty.bytes() * self.lanes.next_power_of_two()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parameter<'a> {
    Value(Shape),
    /// The shape is absent for `void` and opaque types.
    Pointer(Space, Option<Shape>),
    /// An image, a sampler, an event or an enum.
    Named(&'a str),
    Void,
}

struct Reader<'a> {
    rest: &'a str,
    /// The types that `S_`, `S0_` and so on stand for, each with the space that qualifies it.
    seen: Vec<(Parameter<'a>, Space)>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).inspect(|rest| self.rest = rest).is_some()
    }

    fn until_underscore(&mut self) -> Option<&'a str> {
        let before;
        (before, self.rest) = self.rest.split_once('_')?;
        Some(before)
    }

    fn name(&mut self) -> Option<&'a str> {
        let (digits, rest) = self.rest.split_at(self.rest.find(|letter: char| !letter.is_ascii_digit())?);
        let name;
        (name, self.rest) = rest.split_at_checked(digits.parse().ok()?)?;
        Some(name)
    }

    fn scalar(&mut self) -> Option<Type> {
        let codes = [
            ("c", Type::Signed(8)),
            ("a", Type::Signed(8)),
            ("h", Type::Unsigned(8)),
            ("s", Type::Signed(16)),
            ("t", Type::Unsigned(16)),
            ("i", Type::Signed(32)),
            ("j", Type::Unsigned(32)),
            ("l", Type::Signed(64)),
            ("m", Type::Unsigned(64)),
            ("Dh", Type::F16),
            ("f", Type::F32),
            ("d", Type::F64),
        ];
        codes.into_iter().find(|(code, _)| self.take(code)).map(|(_, ty)| ty)
    }

    /// The space that the qualifiers name, if there are any.
    fn qualifiers(&mut self) -> Option<Space> {
        let spaces =
            [("U3AS0", Space::Generic), ("U3AS1", Space::Global), ("U3AS3", Space::Shared), ("U3AS4", Space::Const)];
        let space = spaces.into_iter().find(|(code, _)| self.take(code)).map(|(_, space)| space);
        let is_qualified = self.take("r") | self.take("V") | self.take("K");
        space.or(is_qualified.then_some(Space::Generic))
    }

    fn parameter(&mut self) -> Option<(Parameter<'a>, Space)> {
        if let Some(ty) = self.scalar() {
            return Some((Parameter::Value(Shape { ty, lanes: 1 }), Space::Generic));
        } else if self.take("v") {
            return Some((Parameter::Void, Space::Generic));
        } else if self.take("S") {
            let digits = self.until_underscore()?;
            let nth = if digits.is_empty() { 0 } else { usize::from_str_radix(digits, 36).ok()?.checked_add(1)? };
            return self.seen.get(nth).copied();
        }
        let found = if self.take("Dv") {
            let lanes = self.until_underscore()?.parse().ok().filter(|lanes| (2..=16).contains(lanes))?;
            (Parameter::Value(Shape { ty: self.scalar()?, lanes }), Space::Generic)
        } else if self.take("P") {
            let is_qualified = self.rest.starts_with(['r', 'V', 'K']) || self.rest.starts_with("U3AS");
            let (pointee, space) = self.parameter()?;
            // The private and the generic space are not spelt, but still qualify the type.
            self.seen.extend((!is_qualified).then_some((pointee, space)));
            let shape = if let Parameter::Value(shape) = pointee { Some(shape) } else { None };
            (Parameter::Pointer(space, shape), Space::Generic)
        } else if self.take("U7_Atomic") {
            self.parameter()?
        } else if let Some(space) = self.qualifiers() {
            (self.parameter()?.0, space)
        } else {
            (Parameter::Named(self.name()?), Space::Generic)
        };
        self.seen.push(found);
        Some(found)
    }
}

/// A symbol that is not mangled has no parameters. They are absent if no built-in function has such types.
pub fn read(symbol: &str) -> (&str, Option<Vec<Parameter<'_>>>) {
    /// Far more than any built-in function's symbol has. It bounds the reader's recursion.
    const LONGEST_TYPES: usize = 200;
    let mut reader = Reader { rest: symbol, seen: Vec::new() };
    let Some(name) = reader.take("_Z").then(|| reader.name()).flatten() else { return (symbol, Some(Vec::new())) };
    let mut parameters = Vec::new();
    while !reader.rest.is_empty() {
        match (reader.rest.len() <= LONGEST_TYPES).then(|| reader.parameter()).flatten() {
            Some((Parameter::Void, _)) => {}
            Some((parameter, _)) => parameters.push(parameter),
            None => return (name, None),
        }
    }
    (name, Some(parameters))
}

#[cfg(test)]
mod tests {
    use super::Parameter::{Named, Pointer, Value};
    use super::*;

    #[test]
    fn substitutions_spaces_and_qualifiers_are_followed() {
        let (floats, int) = (Shape { ty: Type::F32, lanes: 4 }, Shape { ty: Type::Signed(32), lanes: 1 });
        let expected = vec![Value(floats), Pointer(Space::Shared, Some(floats))];
        assert_eq!(read("_Z5fractDv4_fPU3AS3S_"), ("fract", Some(expected)));
        let (pointer, order) = (Pointer(Space::Generic, Some(int)), Named("memory_order"));
        let expected = vec![pointer, pointer, Value(int), order, order];
        assert_eq!(read("_Z1fPVU7_AtomiciPii12memory_orderS4_"), ("f", Some(expected)));
        assert_eq!(read("_Z12get_work_dimv"), ("get_work_dim", Some(Vec::new())));
        assert_eq!(read("_Z1fS9_"), ("f", None));
    }
}
