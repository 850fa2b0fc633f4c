//! Refreshes the screen and handles key presses.

use std::io;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::screen::{self, ViewState};
use crate::console::StatusSnapshot;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const KEY_POLL_TIMEOUT: Duration = Duration::from_millis(100);

/// Takes over the terminal and shows the snapshots from `fetch`, until the user quits or `should_stop` returns true.
///
/// While `fetch` fails, the last snapshot stays on the screen, together with the error.
pub fn show(
    initial: StatusSnapshot,
    fetch: impl Fn() -> Result<StatusSnapshot, String>,
    should_stop: impl Fn() -> bool,
) -> io::Result<()> {
    let mut terminal = ratatui::try_init()?;
    let result = run_loop(&mut terminal, initial, fetch, should_stop);
    ratatui::try_restore()?;
    result
}

fn run_loop(
    terminal: &mut DefaultTerminal,
    mut snapshot: StatusSnapshot,
    fetch: impl Fn() -> Result<StatusSnapshot, String>,
    should_stop: impl Fn() -> bool,
) -> io::Result<()> {
    let mut view = ViewState::default();
    let mut fetched_at = Instant::now();
    loop {
        if fetched_at.elapsed() >= REFRESH_INTERVAL && !view.is_paused {
            match fetch() {
                Ok(latest) => {
                    snapshot = latest;
                    view.fetch_error = None;
                }
                Err(error) => view.fetch_error = Some(error),
            }
            fetched_at = Instant::now();
        }
        terminal.draw(|frame| screen::draw(frame, &snapshot, &view))?;

        if event::poll(KEY_POLL_TIMEOUT)?
            && let Event::Key(key) = event::read()?
        {
            match key.code {
                // In raw mode, the terminal delivers Ctrl-C as a key press instead of a signal.
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('p') => view.shows_packets = !view.shows_packets,
                KeyCode::Char(' ') => view.is_paused = !view.is_paused,
                _ => {}
            }
        }
        if should_stop() {
            return Ok(());
        }
    }
}
