//! The names of structs' fields, whatever their layout. A compiler can then be asked where each lies.

use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldName {
    pub name: String,
    /// 0 unless it is an array.
    pub axes: usize,
    /// Its own, if it is a struct.
    pub fields: Vec<FieldName>,
}

#[derive(Clone, Debug, Default)]
pub struct Outlines {
    /// By a struct's tag or `typedef`: each field, with the name of its type.
    structs: HashMap<String, Vec<(FieldName, String)>>,
}

impl Outlines {
    pub fn add(&mut self, name: String, fields: Vec<(FieldName, String)>) {
        self.structs.insert(name, fields);
    }

    pub fn add_alias(&mut self, alias: &str, tag: &str) {
        self.structs.extend(self.structs.get(tag).cloned().map(|fields| (alias.to_owned(), fields)));
    }

    /// Nothing, if there are more than `room`.
    pub fn fields(&self, type_name: &str, room: &mut usize) -> Option<Vec<FieldName>> {
        let mut fields = Vec::new();
        for (field, of_type) in self.structs.get(type_name).into_iter().flatten() {
            *room = room.checked_sub(1)?;
            fields.push(FieldName { fields: self.fields(of_type, room)?, ..field.clone() });
        }
        Some(fields)
    }
}
