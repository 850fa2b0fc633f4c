//! The recent rows and alerts of a run, for the console. Whatever does not fit is left out or forgotten.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use serde::Serialize;
use serde_json::{Value, json};

use crate::alert::{AlertEvent, FieldValue};
use crate::sink::OutputRow;
use crate::sql::physical::{Output, Plan, SEVERITIES};
use crate::threads::Unpoisoned;
use crate::types::time::MILLISECOND;

/// The rows of a question. It ends at either limit.
pub const MAX_ANSWERS: u64 = 10_000;
const MAX_BYTES: usize = 32 << 20;
/// Of a standing query, the first rows of each window are kept, and no more in a second than it keeps in all.
const WINDOW_ROWS: usize = 500;
const KEPT_ROWS: usize = 2000;
const MAX_CELL_BYTES: usize = 1024;
const MAX_ALERTS: usize = 500;
const MAX_POINTS: usize = 240;

#[derive(Clone, Serialize)]
pub struct Line {
    /// The end of its window, in milliseconds.
    time: i64,
    quality: &'static str,
    cells: Arc<[Value]>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Clone, Serialize)]
pub struct ResultTable {
    pub name: String,
    columns: Vec<Value>,
    /// All that it has given.
    total: u64,
    pub rows: VecDeque<Line>,
    #[serde(skip)]
    bytes: usize,
    /// The present window with its rows so far, and the present second with those.
    #[serde(skip)]
    window: (i64, usize),
    #[serde(skip)]
    second: (Instant, usize),
}

#[derive(Clone, Serialize)]
pub struct Incident {
    pub id: String,
    alert: String,
    severity: &'static str,
    /// `raised`, `cleared`, or for a message with no life `told`.
    state: &'static str,
    key: Vec<String>,
    raised_at: i64,
    updated_at: i64,
    message: String,
    quality: String,
    facts: BTreeMap<&'static str, Value>,
    values: Vec<(String, Value)>,
    /// Each time with the numbers among its values.
    #[serde(skip)]
    pub points: Arc<Vec<(i64, Vec<Value>)>>,
    #[serde(skip)]
    pub query: Arc<str>,
}

#[derive(Default)]
pub struct Pages {
    /// As `GET /api/plan` gives it.
    pub plan: Value,
    pub sheets: Vec<ResultTable>,
    /// The oldest first.
    pub incidents: VecDeque<Incident>,
    texts: BTreeMap<String, Arc<str>>,
    told: u64,
    /// A question has had all the rows that it may.
    pub is_full: bool,
    answers: (u64, usize),
}

pub struct RecentResults {
    is_of_question: bool,
    pages: Mutex<Pages>,
}

fn shown(datum: &FieldValue) -> Value {
    match (datum.json(), datum.text()) {
        (_, text) if text.len() > MAX_CELL_BYTES => {
            format!("{}…", &text[..text.floor_char_boundary(MAX_CELL_BYTES)]).into()
        }
        // A browser would round it.
        (number, text) if number.as_i64().is_some_and(|whole| whole.unsigned_abs() > 1 << 53) => text.into(),
        (value, _) => value,
    }
}

fn cells(row: OutputRow) -> impl Iterator<Item = Value> {
    row.cells().map(|(_, ty, cell)| shown(&FieldValue::of(ty, cell)))
}

impl RecentResults {
    pub fn new(is_of_question: bool) -> RecentResults {
        RecentResults { is_of_question, pages: Mutex::default() }
    }

    pub fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unpoisoned()
    }

    /// A query that has the same name and columns as before keeps its rows.
    pub fn begin(&self, plan: &Plan) {
        let pages = &mut *self.pages();
        let mut earlier = std::mem::take(&mut pages.sheets);
        let sheet = |output: &Output| {
            let columns: Vec<_> =
                output.columns.iter().zip(&output.temporal).map(|((name, ty), is_temporal)| json!({"name": name, "type": ty.to_string(), "is_temporal": is_temporal})).collect();
            let name = if output.sustains.is_some() { String::new() } else { output.name.clone() };
            let same = earlier.iter().position(|old| old.name == name && old.columns == columns);
            let new = || ResultTable {
                name,
                columns,
                total: 0,
                rows: VecDeque::new(),
                bytes: 0,
                window: (0, 0),
                second: (Instant::now(), 0),
            };
            same.map_or_else(new, |at| earlier.swap_remove(at))
        };
        (pages.sheets, pages.plan) = (plan.outputs.iter().map(sheet).collect(), plan.picture());
        pages.texts = plan.outputs.iter().map(|output| (output.name.clone(), output.text.as_str().into())).collect();
    }

    /// Takes a row of the output with this number.
    pub fn note_row(&self, number: usize, row: OutputRow, time: i64) {
        let (pages, time) = (&mut *self.pages(), time / MILLISECOND);
        let share = MAX_BYTES / pages.sheets.len();
        let sheet = &mut pages.sheets[number];
        if row.output.sustains.is_some() {
            return;
        }
        sheet.total += 1;
        sheet.window = (time, if sheet.window.0 == time { sheet.window.1 + 1 } else { 1 });
        if self.is_of_question {
            pages.is_full |= pages.answers.0 >= MAX_ANSWERS || pages.answers.1 >= MAX_BYTES;
        }
        if pages.is_full || !(self.is_of_question || sheet.has_room()) {
            return;
        }
        let cells: Arc<[Value]> = cells(row).collect();
        let bytes = cells.iter().map(|cell| size_of::<Value>() + cell.as_str().map_or(0, str::len)).sum();
        sheet.rows.push_back(Line { time, quality: row.batch.grade.quality.name(), cells, bytes });
        (sheet.bytes, pages.answers) =
            (sheet.bytes + bytes, (pages.answers.0 + 1, pages.answers.1.saturating_add(bytes)));
        while !self.is_of_question && (sheet.rows.len() > KEPT_ROWS || sheet.bytes > share) {
            sheet.bytes -= sheet.rows.pop_front().map_or(sheet.bytes, |oldest| oldest.bytes);
        }
    }

    /// Takes the latest row of a key that has been raised.
    pub fn note_values(&self, id: &str, row: OutputRow, time: i64) {
        if let Some(incident) = self.pages().incidents.iter_mut().rfind(|own| own.id == id) {
            incident.values.iter_mut().zip(cells(row)).for_each(|((_, value), cell)| *value = cell);
            incident.quality = row.batch.grade.quality.name().into();
            incident.add_point(time / MILLISECOND);
        }
    }

    pub fn note_event(&self, event: &AlertEvent) {
        let (pages, time) = (&mut *self.pages(), event.time / MILLISECOND);
        let facts = event.facts.iter().map(|(name, fact)| (*name, shown(fact))).collect();
        let state = match (event.fact("id"), event.state()) {
            (None, _) => "told",
            (_, Some("cleared")) => "cleared",
            _ => "raised",
        };
        if let Some(known) = pages.incidents.iter_mut().rfind(|own| Some(own.id.as_str()) == event.fact("id")) {
            (known.state, known.facts, known.updated_at) = (state, facts, time.max(known.updated_at));
            return;
        }
        pages.told += 1;
        let mut incident = Incident {
            id: event.fact("id").map_or_else(|| pages.told.to_string(), String::from),
            alert: event.name.clone(),
            severity: SEVERITIES[event.severity][0],
            state,
            key: event.key.clone(),
            raised_at: time,
            updated_at: time,
            message: event.sentence(MAX_CELL_BYTES),
            quality: event.evidence.quality.clone().unwrap_or("exact".into()),
            facts,
            values: event.evidence.columns.iter().map(|(name, datum)| (name.clone(), shown(datum))).collect(),
            points: Arc::default(),
            query: pages.texts.get(&event.name).cloned().unwrap_or_default(),
        };
        incident.add_point(time);
        pages.incidents.push_back(incident);
        if pages.incidents.len() > MAX_ALERTS {
            pages.incidents.remove(pages.incidents.iter().position(|own| !own.is_open()).unwrap_or(0));
        }
    }
}

impl ResultTable {
    /// A copy, to which its rows move.
    pub fn take(&mut self) -> ResultTable {
        ResultTable { rows: std::mem::take(&mut self.rows), ..self.clone() }
    }

    fn has_room(&mut self) -> bool {
        if self.window.1 > WINDOW_ROWS {
            return false;
        }
        self.second = if self.second.0.elapsed().as_secs() > 0 {
            (Instant::now(), 1)
        } else {
            (self.second.0, self.second.1 + 1)
        };
        self.second.1 <= KEPT_ROWS
    }
}

impl Incident {
    pub fn is_open(&self) -> bool {
        self.state == "raised"
    }

    /// With too many, every other one goes, so that its beginning stays in the picture.
    fn add_point(&mut self, time: i64) {
        let numbers = self.values.iter().map(|(_, value)| if value.is_number() { value.clone() } else { Value::Null });
        let points = Arc::make_mut(&mut self.points);
        points.push((time, numbers.collect()));
        self.updated_at = time.max(self.updated_at);
        if points.len() > MAX_POINTS {
            *points = points.drain(..).step_by(2).collect();
        }
    }
}
