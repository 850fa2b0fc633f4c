//! Generates the packet rates of hosts, with daily and weekly cycles, growth, backups, heavy-tailed noise and attacks.

use std::f64::consts::TAU;
use std::ops::Range;

use wireql_traffic::packets::Random;

pub const STEP_SECONDS: i64 = 300;
pub const STEPS_PER_HOUR: i64 = 12;
pub const STEPS_PER_DAY: i64 = 24 * STEPS_PER_HOUR;
pub const DAYS: i64 = 28;
/// Attacks begin after this many days.
pub const CALM_DAYS: i64 = 7;

/// The rate that an attack adds, as a multiple of the host's usual peak.
pub const ATTACK_SIZES: [f64; 5] = [1.0, 3.0, 5.0, 10.0, 30.0];
/// The time that an attack takes to reach its full rate.
pub const ATTACK_RAMP_STEPS: [i64; 3] = [0, STEPS_PER_HOUR / 2, 3 * STEPS_PER_HOUR];

fn uniform(random: &mut Random, range: Range<f64>) -> f64 {
    range.start + (range.end - range.start) * (random.below(1 << 52) as f64 + 0.5) / (1u64 << 52) as f64
}

fn normal(random: &mut Random) -> f64 {
    (-2.0 * uniform(random, 0.0..1.0).ln()).sqrt() * uniform(random, 0.0..TAU).cos()
}

/// Student's t with three degrees of freedom, by Bailey's polar method.
fn heavy_tailed(random: &mut Random) -> f64 {
    (3.0 * (uniform(random, 0.0..1.0).powf(-2.0 / 3.0) - 1.0)).sqrt() * uniform(random, 0.0..TAU).cos()
}

pub struct Attack {
    pub steps: Range<i64>,
    pub size: f64,
    pub ramp_steps: i64,
}

pub struct Host {
    random: Random,
    /// The rate at the top of the daily cycle of a weekday, at the start.
    peak_pps: f64,
    peak_hour: f64,
    trough_share: f64,
    weekend_factor: f64,
    /// The factor by which the traffic grows over the whole period.
    growth: f64,
    /// The usual steps of the day at which a backup runs, and its rate as a multiple of `peak_pps`.
    backup: Option<(Range<i64>, f64)>,
    first_step: i64,
    /// The share of the days on which the host has no traffic.
    idle_share: f64,
    noise: f64,
    pub packet_bytes: i64,
    pub attack: Option<Attack>,

    // These fields change with time.
    slow_noise: f64,
    day_factor: f64,
    backup_shift: i64,
}

impl Host {
    pub fn new(mut random: Random) -> Host {
        let r = &mut random;
        // The hosts are homes, offices and servers.
        let (peak_hour, trough, weekend_factor) =
            r.pick(&[(20.5, 0.1..0.3, 1.25), (20.5, 0.1..0.3, 1.25), (13.0, 0.05..0.2, 0.3), (15.0, 0.5..0.9, 0.9)]);
        let backup_start = STEPS_PER_HOUR + r.below(3 * STEPS_PER_HOUR as u64) as i64;
        let backup = (backup_start..backup_start + 6 + r.below(12) as i64, uniform(r, 1.0..5.0));
        let first_step = if r.one_in(50) { r.below((DAYS * STEPS_PER_DAY) as u64) as i64 } else { 0 };
        let (start, ramp_steps) = (
            CALM_DAYS * STEPS_PER_DAY + r.below(((DAYS - CALM_DAYS - 1) * STEPS_PER_DAY) as u64) as i64,
            r.pick(&ATTACK_RAMP_STEPS),
        );
        let attack = Attack {
            steps: start..start + ramp_steps + 3 + r.below(10) as i64,
            size: r.pick(&ATTACK_SIZES),
            ramp_steps,
        };
        Host {
            peak_pps: 1000.0 * (1.2 * normal(r)).exp(),
            peak_hour: peak_hour + normal(r),
            trough_share: uniform(r, trough),
            weekend_factor,
            growth: uniform(r, 1.0..1.3),
            backup: r.one_in(10).then_some(backup),
            first_step,
            idle_share: if r.one_in(20) { 0.7 } else { 0.0 },
            noise: uniform(r, 0.1..0.35),
            packet_bytes: 200 + r.below(1100) as i64,
            attack: (r.one_in(4) && start >= first_step).then_some(attack),
            slow_noise: 0.0,
            day_factor: 1.0,
            backup_shift: 0,
            random,
        }
    }

    /// Returns the rate in the next step. Step 0 is the start of a Monday.
    pub fn next_pps(&mut self, step: i64) -> f64 {
        let random = &mut self.random;
        let step_of_day = step % STEPS_PER_DAY;
        if step_of_day == 0 {
            let is_idle = uniform(random, 0.0..1.0) < self.idle_share;
            self.day_factor = if is_idle { 0.0 } else { (0.1 * normal(random)).exp() };
            self.backup_shift = random.below(9) as i64 - 4;
        }
        let peak_pps = self.peak_pps * self.growth.powf(step as f64 / (DAYS * STEPS_PER_DAY) as f64);
        let phase = (step_of_day as f64 / STEPS_PER_HOUR as f64 - self.peak_hour) / 24.0 * TAU;
        let mut level = self.trough_share + (1.0 - self.trough_share) * ((1.0 + phase.cos()) / 2.0).powi(2);
        level *= if step / STEPS_PER_DAY % 7 >= 5 { self.weekend_factor } else { 1.0 };
        let backup = self.backup.as_ref().filter(|(steps, _)| steps.contains(&(step_of_day + self.backup_shift)));
        level += backup.map_or(0.0, |(_, size)| *size);

        self.slow_noise = 0.8 * self.slow_noise + 0.6 * normal(random);
        let noise = self.noise * (self.slow_noise + 0.4 * heavy_tailed(random));
        let usual = if step >= self.first_step { level * self.day_factor * noise.min(7.0).exp() } else { 0.0 };

        let usual_peak =
            self.backup.as_ref().map_or(0.0, |(_, size)| size + self.trough_share).max(self.weekend_factor).max(1.0);
        let attack = self.attack.as_ref().filter(|attack| attack.steps.contains(&step)).map_or(0.0, |attack| {
            attack.size
                * usual_peak
                * ((step - attack.steps.start + 1) as f64 / (attack.ramp_steps + 1) as f64).min(1.0)
        });
        peak_pps * (usual + attack)
    }
}
