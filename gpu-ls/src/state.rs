//! A device's state as it is listed, which takes the queue into account.

use gpu_core::model::Device;
use gpu_core::policy::{Schedule, State};
use gpu_core::sys::Uid;
use gpu_core::table::{Cell, Color};

#[derive(Clone, Copy)]
pub enum DeviceState {
    Plain(State),
    /// It is idle, but kept for a waiter of this user.
    Reserved(Uid),
}

const RESERVED: &str = "reserved";

impl DeviceState {
    pub fn of(device: &Device, state: State, schedule: &Schedule) -> Self {
        match schedule.reserved_for(&device.uuid) {
            Some(ticket) if state == State::Idle => Self::Reserved(ticket.id.owner),
            _ => Self::Plain(state),
        }
    }

    pub fn all_names() -> impl Iterator<Item = &'static str> {
        State::ALL.into_iter().map(State::name).chain([RESERVED])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain(state) => state.name(),
            Self::Reserved(_) => RESERVED,
        }
    }

    pub fn cell(self) -> Cell {
        let tint = match self {
            Self::Plain(State::Idle) => Color::Green,
            Self::Plain(State::Claimed) => Color::Blue,
            Self::Plain(State::Shared) => Color::Cyan,
            Self::Plain(State::Busy) => Color::Yellow,
            Self::Plain(State::Maintenance) | Self::Reserved(_) => Color::Magenta,
            Self::Plain(State::Error) => Color::Red,
        };
        Cell::Tinted(self.name(), tint)
    }
}
