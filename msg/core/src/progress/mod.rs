//! Progress: taking events from the driver, giving them to the protocols and the services, and
//! posting what results. It runs only inside a call by the endpoint's owner.

mod dispatch;
mod engine;
mod frame_context;
mod job;
mod service;
mod service_context;

pub use self::{engine::*, frame_context::*, job::Limits, service::*, service_context::*};
