//! `wireql top`: rates, drops and top talkers in a terminal.

mod screen;

use std::io;
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use crate::console::StatusSnapshot;

const REFRESH: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

/// Shows what `look` gives until the user leaves, or `is_over` says so. While `look` fails, the last glance stays with the reason.
pub fn show(
    mut glance: StatusSnapshot,
    look: impl Fn() -> Result<StatusSnapshot, String>,
    is_over: impl Fn() -> bool,
) -> io::Result<()> {
    let mut terminal = ratatui::try_init()?;
    let (mut looked, mut view) = (Instant::now(), screen::View::default());
    let mut step = || {
        if looked.elapsed() >= REFRESH && !view.is_paused {
            (view.trouble, looked) = (look().map(|new| glance = new).err(), Instant::now());
        }
        terminal.draw(|frame| screen::draw(frame, &glance, &view))?;
        if let Some(Event::Key(key)) = event::poll(POLL)?.then(event::read).transpose()? {
            match key.code {
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(false),
                KeyCode::Char('q') | KeyCode::Esc => return Ok(false),
                KeyCode::Char('p') => view.shows_packets ^= true,
                KeyCode::Char(' ') => view.is_paused ^= true,
                _ => {}
            }
        }
        Ok(!is_over())
    };
    let ending: Option<io::Result<bool>> =
        std::iter::repeat_with(&mut step).find(|goes_on| !matches!(goes_on, Ok(true)));
    ratatui::try_restore().and(ending.transpose().map(drop))
}
