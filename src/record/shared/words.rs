//! Taking apart the text that a launch holds: kernels' symbols and compiler options.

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

/// Splits options at white space outside double quotes, as OpenCL does. Quotes around a folder are dropped.
pub fn option_words(options: &str) -> Vec<String> {
    let mut quoted = false;
    let words = options.split(|letter: char| {
        quoted ^= letter == '"';
        letter.is_whitespace() && !quoted
    });
    let unquote = |word: &str| {
        if word.starts_with("-I") || word.starts_with('"') { word.replace('"', "") } else { word.to_owned() }
    };
    words.filter(|word| !word.is_empty()).map(unquote).collect()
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
