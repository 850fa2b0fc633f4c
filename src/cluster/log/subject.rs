//! The NATS subject of each kind of log entry.
//!
//! The full subject is `wireql.NAME.KIND`, where NAME comes from `--cluster`. The subject of a frame also ends with the
//! name of the sensor, as in `wireql.NAME.sensor.east`.

/// A [`SensorFrame`](super::entry::SensorFrame).
pub const SENSOR: &str = "sensor";
/// A [`Seal`](super::entry::Seal).
pub const SEAL: &str = "seal";
/// A [`Probe`](super::entry::Probe).
pub const PROBE: &str = "probe";
/// A slice of a compressed snapshot. Unlike the other entries, a part has no version byte of its own.
pub const SNAPSHOT_PART: &str = "part";
/// A [`Commit`](super::entry::Commit).
pub const COMMIT: &str = "commit";
