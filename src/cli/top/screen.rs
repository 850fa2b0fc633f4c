//! Draws a status snapshot. From top to bottom, the screen has a header, a chart of the traffic rate, a table of top
//! talkers, and a line that lists the keyboard shortcuts.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Cell, Row, Sparkline, Table};

use crate::console::StatusSnapshot;
use crate::metrics::Talker;

/// How far the chart of a live run lags behind the clock. The workers may not have published all of the previous
/// second's counts yet.
const LIVE_LAG_MS: i64 = 1500;
/// The width of the largest talker's bar.
const MAX_BAR_WIDTH: f64 = 20.0;
/// The width of the longest IPv4 address.
const MIN_ADDRESS_WIDTH: usize = 15;

/// The state of the display that is not part of a snapshot.
#[derive(Default)]
pub struct ViewState {
    /// Whether the chart and the ranking use packets instead of bits.
    pub shows_packets: bool,
    pub is_paused: bool,
    /// The reason that the latest attempt to fetch a snapshot failed.
    pub fetch_error: Option<String>,
}

/// The traffic in one bin of the history. Every field is a rate per second.
#[derive(Clone, Copy, Default)]
struct BinRates {
    /// All packets, including the dropped packets.
    packets: f64,
    bits: f64,
    shed: f64,
    dropped: f64,
}

pub fn draw(frame: &mut Frame, snapshot: &StatusSnapshot, view: &ViewState) {
    let heights = [Constraint::Length(2), Constraint::Length(8), Constraint::Fill(1), Constraint::Length(1)];
    let [header_area, chart_area, table_area, footer_area] = Layout::vertical(heights).areas(frame.area());
    // The chart has one bin for each column between its left and right borders.
    let history = recent_rates(snapshot, usize::from(chart_area.width.saturating_sub(2)));

    draw_header(frame, header_area, snapshot, history.last().copied().unwrap_or_default(), view);
    draw_chart(frame, chart_area, &history, view);
    draw_talkers(frame, table_area, snapshot, view);
    let space_action = if view.is_paused { "resume" } else { "pause" };
    frame.render_widget(format!(" q quit   p packets or bits   space {space_action}").dim(), footer_area);
}

/// Returns the rates of the last `bin_count` complete bins, oldest first.
fn recent_rates(snapshot: &StatusSnapshot, bin_count: usize) -> Vec<BinRates> {
    let bins = &snapshot.traffic.rates.bins;
    let bin_seconds = snapshot.traffic.rates.step.max(1);
    let last_start = if snapshot.is_live {
        (snapshot.now - LIVE_LAG_MS) / 1000
    } else {
        bins.last().map_or(0, |&(start, ..)| start)
    };
    let rates_at = |second: i64| {
        // The history omits the bins that had no traffic.
        let Ok(index) = bins.binary_search_by_key(&second, |&(start, ..)| start) else { return BinRates::default() };
        let (_, packets, bytes, shed, dropped) = bins[index];
        let per_second = |count: u64| count as f64 / bin_seconds as f64;
        BinRates {
            packets: per_second(packets.saturating_add(dropped)),
            bits: 8.0 * per_second(bytes),
            shed: per_second(shed),
            dropped: per_second(dropped),
        }
    };
    (0..bin_count as i64).rev().map(|age| rates_at(last_start - age * bin_seconds)).collect()
}

fn draw_header(frame: &mut Frame, area: Rect, snapshot: &StatusSnapshot, current: BinRates, view: &ViewState) {
    let title = Line::from_iter([
        " wireql ".bold().reversed(),
        format!(" {} ", snapshot.source.escape_debug()).into(),
        view.fetch_error.clone().unwrap_or_default().red(),
    ]);
    let rates = Line::from_iter([
        format!(" {}packets/s   {}bit/s", format_si(current.packets), format_si(current.bits)).bold(),
        loss_span(snapshot, "shed", current.shed),
        loss_span(snapshot, "dropped", current.dropped),
    ]);
    frame.render_widget(Text::from_iter([title, rates]), area);
}

/// Formats the current rate and the total of one kind of loss, in red if there has been any such loss. `label` is a
/// label value of the metric `wireql_packets_total`.
fn loss_span(snapshot: &StatusSnapshot, label: &str, rate: f64) -> Span<'static> {
    let total =
        snapshot.metrics.get("wireql_packets_total").and_then(|series| series.get(label)).copied().unwrap_or(0.0);
    let text = format!("   {label} {}/s ({} in all)", format_si(rate).trim_end(), format_si(total).trim_end());
    if total > 0.0 { text.red() } else { text.dim() }
}

fn draw_chart(frame: &mut Frame, area: Rect, history: &[BinRates], view: &ViewState) {
    let unit = if view.shows_packets { "packets" } else { "bit" };
    let values = history.iter().map(|rates| if view.shows_packets { rates.packets } else { rates.bits });
    let peak = values.clone().fold(0.0, f64::max);
    let block = Block::bordered().dim().title(format!(" peak {}{unit}/s ", format_si(peak)));
    frame.render_widget(Sparkline::default().data(values.map(|value| value as u64)).cyan().block(block), area);
}

fn draw_talkers(frame: &mut Frame, area: Rect, snapshot: &StatusSnapshot, view: &ViewState) {
    let volume = |talker: &Talker| if view.shows_packets { talker.traffic.packets } else { talker.traffic.bytes };
    let mut talkers: Vec<&Talker> = snapshot.traffic.talkers.iter().collect();
    talkers.sort_by(|a, b| volume(b).total_cmp(&volume(a)));
    let rows = talkers.iter().map(|talker| {
        let bar_width = (MAX_BAR_WIDTH * volume(talker) / volume(talkers[0])).ceil() as usize;
        talker_row(talker, bar_width)
    });

    let address_width = talkers
        .iter()
        .flat_map(|talker| [talker.source, talker.destination])
        .map(|address| address.to_string().len())
        .fold(MIN_ADDRESS_WIDTH, usize::max) as u16;
    let widths = [
        Constraint::Length(address_width), // source
        Constraint::Length(address_width), // destination
        Constraint::Length(9),             // packets
        Constraint::Length(10),            // bytes
        Constraint::Length(6),             // margin of error
        Constraint::Fill(1),               // bar
    ];
    let header =
        Row::new([Cell::from("source"), Cell::from("destination"), right_aligned("packets"), right_aligned("bytes")]);
    let block = Block::bordered().title(if snapshot.is_live { " top talkers, last minute " } else { " top talkers " });
    frame.render_widget(Table::new(rows, widths).header(header.bold()).block(block), area);
}

fn talker_row(talker: &Talker, bar_width: usize) -> Row<'static> {
    let margin = if talker.traffic.margin > 0.0 {
        format!("±{:.0}%", 100.0 * talker.traffic.margin / talker.traffic.bytes)
    } else {
        String::new()
    };
    Row::new([
        Cell::from(talker.source.to_string()),
        Cell::from(talker.destination.to_string()),
        right_aligned(format_si(talker.traffic.packets)),
        right_aligned(format_si(talker.traffic.bytes) + "B"),
        right_aligned(margin),
        Cell::from("━".repeat(bar_width).cyan()),
    ])
}

fn right_aligned(text: impl Into<String>) -> Cell<'static> {
    Cell::from(Line::from(text.into()).right_aligned())
}

/// Formats a number with an SI prefix, ready for a unit to be appended: `12.3 M`, or `950 ` below one thousand.
fn format_si(number: f64) -> String {
    const PREFIXES: [&str; 5] = ["", "k", "M", "G", "T"];
    let power = (number.max(1.0).log10() as usize / 3).min(PREFIXES.len() - 1);
    let decimals = usize::from(power > 0);
    format!("{:.decimals$} {}", number / 1000f64.powi(power as i32), PREFIXES[power])
}
