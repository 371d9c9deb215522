//! Tests of the real binary. They are one program, because each would take long to link.

mod batch;
mod browser;
mod commands;
mod damage;
mod diff;
mod docs;
mod dumps;
mod edited;
mod generator;
mod jobs;
mod naive;
mod own_recordings;
mod programs;
mod properties;
mod query;
mod record;
mod recordings;
mod run;
mod server;
mod steps;
mod support;
mod torch;
mod with_nsys;
