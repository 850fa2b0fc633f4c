//! Looks up the autonomous system and the country of an address, in databases that have MaxMind's `.mmdb` format.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use maxminddb::PathElement::Key;
use maxminddb::{LookupResult, PathElement, Reader};

use crate::types::ScalarRef;

/// The number of records of each database that [`GeoIp`] reads to find out which fields the database has.
const SAMPLE_RECORDS: usize = 1000;

/// A value that a query can look up for an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GeoIpField {
    /// The number of the autonomous system.
    Asn,
    /// The name of the autonomous system.
    AsName,
    /// The two-letter country code.
    Country,
}

impl GeoIpField {
    /// The paths at which a record can hold the field, in order of preference. MaxMind and DB-IP use the same paths.
    /// IPinfo uses the top-level keys `asn`, `as_name`, `country_code` and `country`.
    fn paths(self) -> &'static [&'static [PathElement<'static>]] {
        match self {
            GeoIpField::Asn => {
                &[&[Key("autonomous_system_number")], &[Key("traits"), Key("autonomous_system_number")], &[Key("asn")]]
            }
            GeoIpField::AsName => &[
                &[Key("autonomous_system_organization")],
                &[Key("traits"), Key("autonomous_system_organization")],
                &[Key("as_name")],
            ],
            GeoIpField::Country => &[
                &[Key("country"), Key("iso_code")],
                &[Key("country_code")],
                &[Key("country")],
                &[Key("registered_country"), Key("iso_code")],
            ],
        }
    }

    /// Reads the field from the first of its paths that `record` has.
    fn decode<'a>(self, record: &LookupResult<'a, Vec<u8>>) -> Option<ScalarRef<'a>> {
        self.paths().iter().find_map(|path| {
            let decode_text = || record.decode_path::<&str>(path).ok().flatten();
            if self != GeoIpField::Asn {
                return decode_text().map(|text| ScalarRef::Bytes(text.as_bytes()));
            }
            // IPinfo stores the number as a string such as "AS64496".
            let number = record.decode_path::<u32>(path).ok().flatten();
            let number = number.or_else(|| decode_text()?.trim_start_matches("AS").parse().ok())?;
            Some(ScalarRef::Inline(number.into()))
        })
    }
}

/// The databases from the `--geoip` flags, loaded into memory in the order of the flags.
#[derive(Default)]
pub struct GeoIp {
    databases: Vec<Reader<Vec<u8>>>,
}

impl GeoIp {
    pub fn open(paths: &[PathBuf]) -> Result<GeoIp, String> {
        let databases = paths.iter().map(|path| read_database(path)).collect::<Result<_, _>>()?;
        Ok(GeoIp { databases })
    }

    /// Whether any database has `field`, judging by its first records. Without this check, a query that uses the wrong
    /// kind of database would silently return NULL for every address.
    pub fn has_field(&self, field: GeoIpField) -> bool {
        self.databases.iter().any(|database| {
            let Ok(records) = database.networks(Default::default()) else { return false };
            let sample = records.take(SAMPLE_RECORDS).map_while(Result::ok);
            let mut networks = sample.filter_map(|record| record.network().ok());
            networks.any(|network| self.lookup(field, network.ip()) != ScalarRef::Null)
        })
    }

    /// Returns the value from the first database that has `field` for `address`, or NULL if none has.
    pub fn lookup(&self, field: GeoIpField, address: IpAddr) -> ScalarRef<'_> {
        for database in &self.databases {
            if let Ok(record) = database.lookup(address)
                && record.has_data()
                && let Some(value) = field.decode(&record)
            {
                return value;
            }
        }
        ScalarRef::Null
    }
}

fn read_database(path: &Path) -> Result<Reader<Vec<u8>>, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read --geoip {}: {error}", path.display()))?;
    Reader::from_source(bytes)
        .map_err(|error| format!("--geoip {} is not a MaxMind database (.mmdb): {error}", path.display()))
}
