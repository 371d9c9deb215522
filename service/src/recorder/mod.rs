//! Runs a user's program: under the recorder, armed for a core dump, or under nsys.

pub mod dump;
mod family;
pub mod inject;
pub mod nsys;
pub mod program;
