//! The JSON Schema from which editors complete and check manifests.

use super::args::ADDRESS_MODES;
use super::declare::{CHANNEL_ORDERS, INTENTS};
use super::schema::Manifest;
use crate::data::Scalar;
use crate::outcome::Reason;
use serde_json::json;

pub fn json_schema() -> String {
    let mut schema =
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Manifest>().to_value();
    let types: Vec<&str> = Scalar::all().map(Scalar::name).collect();
    let addresses = ADDRESS_MODES.map(|(word, _)| word);
    let keywords: [(&str, &[&str]); 13] = [
        ("/properties/snapshot", &["shared", "per-device"]),
        ("/definitions/Xfail/properties/reason", &Reason::EXCUSABLE.map(Reason::name)),
        ("/definitions/Kernel/properties/build", &["succeeds", "fails"]),
        ("/definitions/Kernel/properties/launch", &["succeeds"]),
        ("/definitions/Host/properties/type", &types),
        ("/definitions/Buffer/properties/type", &types),
        ("/definitions/Buffer/properties/intent", &INTENTS.map(|(word, _)| word)),
        ("/definitions/Buffer/properties/order", &CHANNEL_ORDERS.map(|(word, _)| word)),
        ("/definitions/Buffer/properties/tolerance", &["exact", "bitwise", "apex"]),
        ("/definitions/Sampler/properties/filter", &["nearest", "linear"]),
        ("/definitions/Sampler/properties/address", &addresses),
        ("/definitions/Arg/properties/filter", &["nearest", "linear"]),
        ("/definitions/Arg/properties/address", &addresses),
    ];
    for (pointer, words) in keywords {
        let key = schema.pointer_mut(pointer).expect("a key of the schema");
        // Offered, and not demanded: a keyword may be in any letter case, or come from a parameter.
        *key = json!({ "description": key["description"].as_str().unwrap_or_default(), "anyOf": [{ "enum": words }, key] });
    }
    format!("{schema:#}\n")
}
