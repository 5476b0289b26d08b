//! A kernel's name from its symbol. The recorder library can use no crate, so it has no full demangler.

/// The namespaces and the name in a C++ symbol, without template arguments. Any other symbol is its own name.
pub fn name_path(symbol: &str) -> Vec<&str> {
    let mangled = symbol.strip_prefix("_Z").unwrap_or_default();
    let nested = mangled.strip_prefix('N');
    let mut rest = nested.unwrap_or(mangled);
    let mut parts = Vec::new();
    while let Some((part, after)) = counted(rest.trim_start_matches('L')) {
        if !part.starts_with("_GLOBAL__N") && !part.starts_with("_INTERNAL_") {
            parts.push(part);
        }
        rest = if nested.is_some() { after } else { "" };
    }
    if parts.is_empty() { vec![symbol] } else { parts }
}

/// Splits off a name that follows its length.
fn counted(text: &str) -> Option<(&str, &str)> {
    let (len, rest) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit())?);
    rest.split_at_checked(len.parse().ok()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn symbols_lose_their_mangling() {
        for (symbol, expected) in [
            ("saxpy", "saxpy"),
            ("_Z5scaleIfEvPT_S0_i", "scale"),
            ("_Z4step6Params", "step"),
            ("_ZL6hiddenPi", "hidden"),
            ("_ZN2at6native18elementwise_kernelILi128EEEvi", "at::native::elementwise_kernel"),
            ("_ZN12_GLOBAL__N_17softmaxEPf", "softmax"),
            ("_Z99short", "_Z99short"),
        ] {
            assert_eq!(super::name_path(symbol).join("::"), expected);
        }
    }
}
