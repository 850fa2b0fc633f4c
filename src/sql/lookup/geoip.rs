//! An address's network and country, from databases in MaxMind's format.

use std::net::IpAddr;
use std::path::PathBuf;

use maxminddb::PathElement::Key;
use maxminddb::{PathElement, Reader};

use crate::types::ScalarRef;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GeoIpField {
    Asn,
    AsName,
    Country,
}

#[derive(Default)]
pub struct GeoIp(Vec<Reader<Vec<u8>>>);

impl GeoIpField {
    /// Where it is in a record: as MaxMind and DB-IP lay theirs out, and then as IPinfo does.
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
}

impl GeoIp {
    pub fn open(paths: &[PathBuf]) -> Result<GeoIp, String> {
        let open = |path: &PathBuf| {
            let bytes =
                std::fs::read(path).map_err(|error| format!("cannot read --geoip {}: {error}", path.display()))?;
            Reader::from_source(bytes)
                .map_err(|error| format!("--geoip {} is not a MaxMind database (.mmdb): {error}", path.display()))
        };
        paths.iter().map(open).collect::<Result<_, _>>().map(GeoIp)
    }

    /// Whether some of a database's first records have it. If not, a query on it would find nothing, in silence.
    pub fn has(&self, fact: GeoIpField) -> bool {
        const RECORDS: usize = 1000;
        let networks = self.0.iter().filter_map(|database| database.networks(Default::default()).ok());
        let mut sample = networks.flat_map(|networks| networks.take(RECORDS).map_while(Result::ok));
        sample.any(|record| record.network().is_ok_and(|network| self.look_up(fact, network.ip()) != ScalarRef::Null))
    }

    /// From the first database that knows.
    pub fn look_up(&self, fact: GeoIpField, address: IpAddr) -> ScalarRef<'_> {
        let records =
            self.0.iter().filter_map(|database| database.lookup(address).ok().filter(|record| record.has_data()));
        let mut found = records.filter_map(|record| {
            fact.paths().iter().find_map(|path| {
                let text = || record.decode_path::<&str>(path).ok().flatten();
                if fact != GeoIpField::Asn {
                    return text().map(|text| ScalarRef::Long(text.as_bytes()));
                }
                let number = record.decode_path::<u32>(path).ok().flatten();
                number
                    .or_else(|| text()?.trim_start_matches("AS").parse().ok())
                    .map(|number| ScalarRef::Word(number.into()))
            })
        });
        found.next().unwrap_or(ScalarRef::Null)
    }
}
