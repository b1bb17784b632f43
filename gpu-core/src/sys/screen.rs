//! Taking over the whole terminal, and giving it back as it was.

use super::terminal::is_in_foreground_of;
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};
use std::io::{self, Stdin, Write};
use std::os::fd::{AsFd, BorrowedFd};

/// Changes to the alternate screen, hides the cursor, and stops long lines from wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

/// Stdout's terminal, which is given back when this is dropped.
pub struct Screen {
    modes_before: Termios,
    /// `None` if stdin is not the terminal, or has ended.
    keyboard: Option<Stdin>,
}

impl Screen {
    /// In the background this stops the process, until it is brought to the foreground.
    pub fn enter() -> io::Result<Self> {
        // The wait comes first, or the modes to go back to would be those of the shell's prompt.
        nix::sys::termios::tcdrain(io::stdout())?;
        let modes_before = tcgetattr(io::stdout())?;
        let mut modes = modes_before.clone();
        modes.local_flags.remove(LocalFlags::ECHO | LocalFlags::ICANON);
        modes.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        tcsetattr(io::stdout(), SetArg::TCSANOW, &modes)?;
        let keyboard = is_in_foreground_of(io::stdin()).then(io::stdin);
        let screen = Self { modes_before, keyboard };
        write(ENTER)?;
        Ok(screen)
    }

    /// Writes over the last frame in one go. Clearing the screen first would make it flicker.
    pub fn draw(&self, lines: &[String], size: super::terminal::WindowSize) -> io::Result<()> {
        let mut frame = String::new();
        for row in 0..size.rows {
            let line = lines.get(row).map_or("", String::as_str);
            frame += &format!("\x1b[{};1H{line}", row + 1);
            // After a full line the cursor stays on its last character, which this would erase.
            if console::measure_text_width(line) < size.columns {
                frame += "\x1b[K";
            }
        }
        write(&frame)
    }

    /// The descriptor is readable when a key has been pressed.
    pub fn keyboard(&self) -> Option<BorrowedFd<'_>> {
        self.keyboard.as_ref().map(AsFd::as_fd)
    }

    /// Waits for a key, and returns its first byte.
    pub fn key(&mut self) -> Option<u8> {
        let mut key = [0];
        if nix::unistd::read(self.keyboard()?, &mut key) != Ok(1) {
            self.keyboard = None;
            return None;
        }
        Some(key[0])
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = write(LEAVE);
        let _ = tcsetattr(io::stdout(), SetArg::TCSANOW, &self.modes_before);
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}
