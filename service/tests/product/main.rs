//! Tests of the real binary. They are one program, because each would take long to link.

mod batch;
mod browser;
mod commands;
mod damage;
mod docs;
mod generator;
mod properties;
mod record;
mod recordings;
mod server;
mod support;
mod with_nsys;
