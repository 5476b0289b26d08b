//! Recording launches from an unmodified program.
