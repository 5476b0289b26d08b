//! Kernel declarations, read from source text with no compiler.
