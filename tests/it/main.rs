//! The integration tests: one binary, with a module a subject.

mod access;
mod bad_input;
mod commands;
mod connections;
mod console;
mod crashes;
mod dev;
mod drill;
mod events;
mod evidence;
mod exceptions;
mod export;
mod follow_ups;
mod harness;
mod openapi;
mod outages;
mod outside;
mod overload;
mod payments;
mod postgres;
mod sandbox;
mod simulators;
mod telemetry;
mod topologies;
mod vendors;
mod webhooks;
