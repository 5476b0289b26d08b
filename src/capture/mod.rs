//! Captured launches, and their conversion to cases.
