//! Lays a `[[case]]` over the rest of its file.

use super::is_kind_of_argument;
use super::named::Named;
use super::schema::Table;
use super::value::{At, Form, ListOr, Many, Plain};

pub trait Merge: Clone {
    /// Takes in the keys of `own` if both are tables. Otherwise it returns false, and the caller replaces the value.
    fn merge(&mut self, _own: &Self) -> bool {
        false
    }
}

impl Merge for bool {}
impl Merge for i64 {}
impl Merge for String {}
impl Merge for Plain {}
impl<T: Clone> Merge for Vec<T> {}

fn overlay<T: Merge>(base: &mut At<T>, own: &At<T>) {
    if !base.value.merge(&own.value) {
        base.clone_from(own);
    }
}

/// Lays one key of a table over its value in `base`. `name` is the key's.
pub fn overlay_key<T: Merge>(name: &str, base: &mut Option<At<T>>, own: &Option<At<T>>) {
    match (base.as_mut(), own) {
        (_, None) => {}
        (Some(base), Some(own)) if !matches!(name, "init" | "expect" | "tolerance") => overlay(base, own),
        _ => base.clone_from(own),
    }
}

impl<T: Merge> Merge for Table<T> {
    fn merge(&mut self, own: &Self) -> bool {
        for (key, value) in own {
            match self.get_mut(key) {
                Some(base) => overlay(base, value),
                None => drop(self.insert(key.clone(), value.clone())),
            }
        }
        true
    }
}

impl<T: Merge> Merge for Form<T> {
    fn merge(&mut self, own: &Self) -> bool {
        if let (Self::Table(base), Self::Table(own)) = (self, own) { base.merge(own) } else { false }
    }
}

impl<T: Merge> Merge for Many<T> {
    fn merge(&mut self, own: &Self) -> bool {
        if let (Self::One(base), Self::One(own)) = (self, own) { base.merge(own) } else { false }
    }
}

impl<L: Clone, T: Merge> Merge for ListOr<L, T> {
    fn merge(&mut self, own: &Self) -> bool {
        if let (Self::Table(base), Self::Table(own)) = (self, own) { base.merge(own) } else { false }
    }
}

/// Structs merge field by field, but an argument of another kind, such as `{ null = true }`, replaces the old one.
impl Merge for Named {
    fn merge(&mut self, own: &Self) -> bool {
        let (Self::Table(base), Self::Table(own)) = (self, own) else { return false };
        let is_struct = !base.keys().any(|key| is_kind_of_argument(key));
        // Only two forms can stand for a struct. Any other such key names one of its fields.
        let is_new_kind = |(key, value): (&At<String>, &At<Named>)| match (key.as_str(), &value.value) {
            _ if base.contains_key(key) => false,
            ("bytes", Named::Single(Plain::Text(text))) if is_struct => hex::decode(text.replace(' ', "")).is_ok(),
            (key, _) if is_struct => key == "struct",
            (key, _) => is_kind_of_argument(key),
        };
        !own.iter().any(is_new_kind) && base.merge(own)
    }
}
