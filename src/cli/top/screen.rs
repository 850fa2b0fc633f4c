//! Draws one glance.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Cell, Row, Sparkline, Table};

use crate::console::StatusSnapshot;
use crate::metrics::Talker;

#[derive(Default)]
pub struct View {
    /// In place of bits.
    pub shows_packets: bool,
    pub is_paused: bool,
    pub trouble: Option<String>,
}

/// As in `12.3 M`.
fn scaled(number: f64) -> String {
    let power = (number.max(1.0).log10() as usize / 3).min(4);
    format!("{:.*} {}", usize::from(power > 0), number / 1000f64.powi(power as i32), ["", "k", "M", "G", "T"][power])
}

/// Packets, bits, shed and dropped, each a second, for each of the last so many whole bins.
fn rates(glance: &StatusSnapshot, count: usize) -> Vec<[f64; 4]> {
    let (bins, step) = (&glance.traffic.bins, glance.traffic.step.max(1));
    // The second before this one may not all have been posted yet.
    let last = if glance.is_live { (glance.now - 1500) / 1000 } else { bins.last().map_or(0, |bin| bin.0) };
    let at = |second: i64| {
        let bin = bins.binary_search_by_key(&second, |bin| bin.0).map_or((0, 0, 0, 0, 0), |at| bins[at]);
        [bin.1 + bin.4, 8 * bin.2, bin.3, bin.4].map(|count| count as f64 / step as f64)
    };
    (0..count as i64).rev().map(|back| at(last - back * step)).collect()
}

pub fn draw(frame: &mut Frame, glance: &StatusSnapshot, view: &View) {
    let heights = [Constraint::Length(2), Constraint::Length(8), Constraint::Fill(1), Constraint::Length(1)];
    let [head, chart, table, foot] = Layout::vertical(heights).areas(frame.area());
    let rates = rates(glance, usize::from(chart.width.saturating_sub(2)));
    let [packets, bits, shed, dropped] = rates.last().copied().unwrap_or_default();
    let total =
        |fate: &str| glance.metrics.get("wireql_packets_total").and_then(|own| own.get(fate)).copied().unwrap_or(0.0);
    let loss = |name: &str, rate: f64| {
        let text = format!("   {name} {}/s ({} in all)", scaled(rate).trim_end(), scaled(total(name)).trim_end());
        if total(name) > 0.0 { text.red() } else { text.dim() }
    };
    let title = [
        " wireql ".bold().reversed(),
        format!(" {} ", glance.source.escape_debug()).into(),
        view.trouble.clone().unwrap_or_default().red(),
    ];
    let now = [
        format!(" {}packets/s   {}bit/s", scaled(packets), scaled(bits)).bold(),
        loss("shed", shed),
        loss("dropped", dropped),
    ];
    frame.render_widget(ratatui::text::Text::from_iter([Line::from_iter(title), Line::from_iter(now)]), head);

    let (unit, shown) = if view.shows_packets { ("packets", 0) } else { ("bit", 1) };
    let peak = rates.iter().map(|own| own[shown]).fold(0.0, f64::max);
    let block = Block::bordered().dim().title(format!(" peak {}{unit}/s ", scaled(peak)));
    frame
        .render_widget(Sparkline::default().data(rates.iter().map(|own| own[shown] as u64)).cyan().block(block), chart);

    let size = |talker: &Talker| if view.shows_packets { talker.packets } else { talker.bytes };
    let mut talkers: Vec<&Talker> = glance.traffic.talkers.iter().collect();
    talkers.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let right = |text: String| Cell::from(Line::from(text).right_aligned());
    let row = |own: &&Talker| {
        let margin = if own.margin > 0.0 { format!("±{:.0}%", 100.0 * own.margin / own.bytes) } else { String::new() };
        let bar = "━".repeat((20.0 * size(own) / size(talkers[0])).ceil() as usize).cyan();
        let ends = [own.source, own.destination].map(|end| Cell::from(end.to_string()));
        Row::new(
            ends.into_iter()
                .chain([scaled(own.packets), scaled(own.bytes) + "B", margin].map(right))
                .chain([bar.into()]),
        )
    };
    let width = talkers
        .iter()
        .flat_map(|own| [own.source, own.destination])
        .map(|end| end.to_string().len())
        .fold(15, usize::max);
    let widths =
        [width as u16, width as u16, 9, 10, 6].map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
    let header =
        Row::new(["source".into(), "destination".into(), right("packets".into()), right("bytes".into())]).bold();
    let block = Block::bordered().title(if glance.is_live { " top talkers, last minute " } else { " top talkers " });
    frame.render_widget(Table::new(talkers.iter().map(row), widths).header(header).block(block), table);
    let pause = if view.is_paused { "resume" } else { "pause" };
    frame.render_widget(format!(" q quit   p packets or bits   space {pause}").dim(), foot);
}
