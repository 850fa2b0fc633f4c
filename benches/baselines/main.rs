//! Measures how many planted attacks `unusual_traffic` finds, and how many false incidents it raises.
//!
//! ```sh
//! cargo bench --bench baselines -- [SEED [HOSTS]]
//! ```
//!
//! The set runs unchanged, apart from its input and its window. Two fixed limits and `zscore` are measured on the same rows.

mod hosts;

use std::net::IpAddr;

use hosts::{ATTACK_RAMP_STEPS, ATTACK_SIZES, CALM_DAYS, DAYS, Host, STEP_SECONDS, STEPS_PER_DAY, STEPS_PER_HOUR};
use wireql::{Compiler, DataType, Engine, Value};
use wireql_traffic::packets::{Random, SECOND, host};

/// Monday, 2024-01-01.
const START_SECOND: i64 = 1_704_067_200;
/// Like the set's alert, each detector needs two windows in a row, and clears after 15 minutes.
const CLEAR_STEPS: i64 = 3;
/// The default of `host_flood`, and the margin of `wireql tune`.
const COMMON_LIMIT_PPS: f64 = 100_000.0;
const PEAK_MARGIN: f64 = 3.0;

const ZSCORE_QUERY: &str = "
    QUERY by_zscore: SELECT t, destIP FROM host_traffic
    QUALIFY zscore(pps, 288) OVER (PARTITION BY destIP ORDER BY t) > 6 AND pps >= 500;";

/// The incidents of one detector.
struct Score {
    name: &'static str,
    /// For each host, the latest step that was over the limit, and whether its alert is raised.
    alerts: Vec<(i64, bool)>,
    is_found: Vec<bool>,
    /// The false incidents in the calm days, and in the remaining days.
    false_incidents: [u32; 2],
}

impl Score {
    fn new(name: &'static str, host_count: usize) -> Score {
        Score {
            name,
            alerts: vec![(-100, false); host_count],
            is_found: vec![false; host_count],
            false_incidents: [0; 2],
        }
    }

    fn add_window_over_limit(&mut self, hosts: &[Host], index: usize, step: i64) {
        let (last_step, is_raised) = self.alerts[index];
        let was_raised = is_raised && step - last_step <= CLEAR_STEPS;
        let is_raised = was_raised || step == last_step + 1;
        self.alerts[index] = (step, is_raised);
        if hosts[index].attack.as_ref().is_some_and(|attack| attack.steps.contains(&step)) {
            self.is_found[index] |= is_raised;
        } else if is_raised && !was_raised {
            self.false_incidents[usize::from(step >= CALM_DAYS * STEPS_PER_DAY)] += 1;
        }
    }

    fn print(&self, hosts: &[Host]) {
        let share_found = |size: f64, ramp_steps: Option<i64>| {
            let attacks = hosts
                .iter()
                .zip(&self.is_found)
                .filter_map(|(host, &is_found)| Some((host.attack.as_ref()?, is_found)));
            let found = attacks
                .filter(|(attack, _)| attack.size == size && ramp_steps.is_none_or(|steps| steps == attack.ramp_steps));
            let found = Vec::from_iter(found.map(|(_, is_found)| is_found));
            format!(
                "{:.1}% of {}",
                100.0 * found.iter().filter(|&&it| it).count() as f64 / found.len() as f64,
                found.len()
            )
        };
        let [calm, later] = self.false_incidents.map(f64::from);
        let [calm, later] = [calm / CALM_DAYS as f64, later / (DAYS - CALM_DAYS) as f64];
        println!("{}: {later:.2} false incidents a day ({calm:.2} in the first week)", self.name);
        for size in ATTACK_SIZES {
            let by_ramp = ATTACK_RAMP_STEPS
                .map(|steps| format!("ramp {:>3} min {}", steps * 60 / STEPS_PER_HOUR, share_found(size, Some(steps))));
            println!("  {size:>2} times the peak: {}; {}", share_found(size, None), by_ramp.join(", "));
        }
    }
}

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<u64>().ok());
    let (seed, host_count) = (numbers.next().unwrap_or(101), numbers.next().unwrap_or(10_000) as usize);
    let mut random = Random(seed);
    let mut hosts = Vec::from_iter((0..host_count).map(|_| Host::new(Random(random.below(u64::MAX)))));

    let text =
        include_str!("../../queries/unusual_traffic.gsql").replace("FROM TRAFFIC", "FROM generated") + ZSCORE_QUERY;
    let columns = [("destIP", DataType::Address), ("packets", DataType::Integer), ("bytes", DataType::Integer)];
    let queries =
        Compiler::new().input("generated", &columns).parameter("unusual_window", "5m").compile(&text).unwrap();
    let mut engine = Engine::new(&queries);

    let names =
        ["unusual_traffic", "zscore above 6", "one limit for all hosts", "3 times each host's peak in the first week"];
    let mut scores = names.map(|name| Score::new(name, host_count));
    let mut first_week_peaks = vec![0f64; host_count];
    for step in 0..DAYS * STEPS_PER_DAY {
        let time_ns = (START_SECOND + step * STEP_SECONDS) * SECOND;
        for index in 0..host_count {
            let pps = hosts[index].next_pps(step);
            let packets = (pps * STEP_SECONDS as f64) as i64;
            if packets > 0 {
                let bytes = packets * hosts[index].packet_bytes;
                let values = [Value::Address(host(index as u32)), Value::Integer(packets), Value::Integer(bytes)];
                engine.push_row("generated", time_ns, &values).unwrap();
            }
            if pps > COMMON_LIMIT_PPS {
                scores[2].add_window_over_limit(&hosts, index, step);
            }
            let peak = &mut first_week_peaks[index];
            if step < CALM_DAYS * STEPS_PER_DAY {
                *peak = peak.max(pps);
            } else if pps > if *peak > 0.0 { PEAK_MARGIN * *peak } else { COMMON_LIMIT_PPS } {
                scores[3].add_window_over_limit(&hosts, index, step);
            }
        }

        engine.advance_to(time_ns + STEP_SECONDS * SECOND).unwrap();
        for row in engine.take_rows() {
            let (Some(&Value::Timestamp(t)), Some(Value::Address(IpAddr::V4(address)))) =
                (row.get("t"), row.get("destIP"))
            else {
                panic!("unexpected row: {row:?}");
            };
            let (index, step) = ((address.to_bits() & 0xff_ffff) as usize, (t / SECOND - START_SECOND) / STEP_SECONDS);
            scores[usize::from(row.query() == "by_zscore")].add_window_over_limit(&hosts, index, step);
        }
    }
    assert_eq!(engine.statistics(), Default::default());
    println!("seed {seed}, {host_count} hosts, {DAYS} days");
    scores.iter().for_each(|score| score.print(&hosts));
}
