//! Drivers, devices and hosts of every kind, and the probe that reads them.

pub mod amd;
mod broken;
pub mod driver;
mod exec_probe;
mod fake_driver;
mod hosts;
pub mod kinds;
mod services;
mod sharing;
mod trouble;
