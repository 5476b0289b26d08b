//! The modifiers of the statement that is being decoded. Each is taken once, and any that is left makes it unsupported.

use super::function::Decoder;
use crate::ptx::error::{Error, Result};
use crate::ptx::types::{Space, Type};

impl<'a> Decoder<'a, '_> {
    pub fn unsupported(&self) -> Error {
        Error::unsupported(self.statement.line, &self.statement.opcode)
    }

    pub fn malformed(&self, message: impl std::fmt::Display) -> Error {
        Error::malformed(self.statement.line, format!("{message} in `{}`", self.statement.opcode))
    }

    /// Refuses a combination of modifiers that PTX does not have.
    pub fn require(&self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { Err(self.unsupported()) }
    }

    /// Takes the first modifier that `parse` accepts.
    pub fn take<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (nth, value) = self.modifiers.iter().enumerate().find_map(|(nth, word)| Some((nth, parse(word)?)))?;
        self.modifiers.remove(nth);
        Some(value)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take(|word| names.contains(&word).then_some(word))
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|word| choices.iter().find(|(name, _)| *name == word).map(|(_, value)| *value))
    }

    /// For a modifier that the instruction must have.
    pub fn needed<T>(&mut self, take: impl FnOnce(&mut Self) -> Option<T>) -> Result<T> {
        take(self).ok_or_else(|| self.unsupported())
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.needed(|it| it.take(Type::named))
    }

    /// The next type, which must be one of `names`, separated by spaces.
    pub fn ty_among(&mut self, names: &str) -> Result<Type> {
        let ty = self.ty()?;
        self.require(names.split(' ').any(|name| Type::named(name) == Some(ty))).map(|()| ty)
    }

    pub fn has_float_type(&self) -> bool {
        self.modifiers.iter().any(|word| Type::named(word).is_some_and(Type::is_float))
    }

    pub fn space(&mut self) -> Space {
        self.take(Space::named).unwrap_or(Space::Generic)
    }
}
