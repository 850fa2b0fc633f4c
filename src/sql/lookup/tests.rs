//! Tests the reading of table files, and compares the prefix index with a linear search.

use std::cmp::Reverse;

use proptest::prelude::*;

use super::index::LookupIndex;
use super::schema::TableSchema;
use super::table::LookupTable;
use crate::types::{ScalarRef, address};

/// Parses a table, and formats it as a line of column names and types followed by a line for each row.
fn parse_and_format(text: &str) -> Result<String, String> {
    let table = LookupTable::parse(text, &TableSchema::default())?;
    let columns = &table.columns;
    if let Some(error) = columns.iter().find_map(|column| column.error.clone()) {
        return Err(error);
    }
    let header: Vec<String> =
        columns.iter().map(|column| format!("{} {}", column.name.to_lowercase(), column.values.ty)).collect();
    let mut lines = vec![header.join("|")];
    for row in 0..table.line_numbers.len() {
        let values: Vec<String> =
            columns.iter().map(|column| column.values.scalar(row).display(column.values.ty).to_string()).collect();
        lines.push(values.join("|"));
    }
    Ok(lines.join("\n"))
}

/// Parses a table, and builds a prefix index on its first column.
fn prefix_index(text: &str) -> LookupIndex {
    let is_by_prefix = true;
    LookupIndex::new(&LookupTable::parse(text, &TableSchema::default()).unwrap(), 0, is_by_prefix)
}

#[test]
fn different_export_formats_produce_the_same_table() {
    let expected = "prefix prefix|name string|max_pps integer\n10.1.0.0/16|Acme, Inc #2|50000\n2001:db8::/32|Bolt|1000000\n10.1.2.3/32|Core|";
    for text in [
        "prefix,name,max_pps\n10.1.0.0/16,\"Acme, Inc #2\",50000\n2001:db8::/32,Bolt,1000000\n10.1.2.3,Core,",
        "sep=;\nCustomers, as of 2024.03.01\n\nPrefix;Name;Max PPS;;\n;;;\n10.1.9.9/16;Acme, Inc #2;50 000\n2001:DB8::1/32;Bolt;1.000.000\n10.1.2.3/32;Core;N/A\n\n",
        "# ours\n prefix , name , max_pps\n\n10.1.0.0 / 255.255.0.0 , \"Acme, Inc #2\" , \"50,000\"\n# a \"remark\n2001:db8::/32,Bolt,1E+06 # big, really\n10.1.2.3,Core\n",
        "# prefix\tname\tmax_pps\n10.1.0.0/16\tAcme, Inc #2\t50000.0\n2001:db8::/32\tBolt\t1_000_000\n10.1.2.3\tCore\t-\n",
        "Customers,,\nprefix,name,max-pps\n10.1.0.0/16,\"Acme, Inc #2\",50000\nprefix,name,max-pps\n2001:db8::/32,Bolt,1000000\n10.1.2.3,Core,\n",
    ] {
        assert_eq!(parse_and_format(text).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn a_list_of_prefixes_can_have_a_title_and_comments() {
    for text in [
        "10.0.0.0/8\n::1\n",
        "Our networks\n\nprefix\n10.0.0.1/8 # all, or most\n; note\n::1/128#host",
        "\t10.0.0.0/8 \n\n// x\n::1\t\n",
    ] {
        assert_eq!(parse_and_format(text).as_deref(), Ok("prefix prefix\n10.0.0.0/8\n::1/128"), "{text}");
    }
}

#[test]
fn column_names_and_types_are_inferred() {
    assert_eq!(
        parse_and_format("domain\na.com\nb.org\n10.0.0.1\nc.net").as_deref(),
        Ok("domain string\na.com\nb.org\n10.0.0.1\nc.net")
    );
    assert_eq!(
        parse_and_format("name,the max rate\nalice,n/a\nbob,5").as_deref(),
        Ok("name string|the_max_rate integer\nalice|\nbob|5")
    );
    assert_eq!(parse_and_format("53\n123\n").as_deref(), Ok("c1 integer\n53\n123"));
    assert_eq!(
        parse_and_format("port;share;on\n53;0,25;TRUE\n").as_deref(),
        Ok("port integer|share float|on boolean\n53|0.25|true")
    );
    assert_eq!(parse_and_format("# nothing yet\n").as_deref(), Ok("prefix prefix"));
}

#[test]
fn an_error_includes_its_line_number() {
    for (text, expected_error) in [
        ("10.0.0.300/8\n10.0.0.0/8\n", "line 1: `10.0.0.300/8` is not an address"),
        ("# c\n\nnet,n\n10.0.0.0/8,1\n10.0.0.0/33,2\n", "line 5, column net: `10.0.0.0/33`"),
        ("net,n\nexample.com,1\n10.0.0.0/8,2\n", "line 2, column net: `example.com`"),
        ("10.0.0.1\n10.0.0.9-10.0.0.2\n", "line 2: `10.0.0.9-10.0.0.2`"),
        ("net,n\n::1,1\n::2,ten\n::3,3", "line 3, column n: `ten` is not a number"),
        ("net;n\n::1;1.000\n", "line 2, column n: `1.000` could be 1000 or a fraction"),
        ("net,name\n::1,Acme, Inc\n", "line 2 has 3 values"),
        ("net,name\n::1,a\n::2,\"b\n::3,c\n", "line 3 has a quote that is never closed"),
    ] {
        let result = parse_and_format(text);
        assert!(result.as_ref().is_err_and(|error| error.contains(expected_error)), "{text}: {result:?}");
    }
}

#[test]
fn rows_with_the_same_key_conflict_only_if_they_differ() {
    let conflicting_lines = |text| prefix_index(text).conflicting_lines[1];
    assert_eq!(conflicting_lines("net,n\n10.0.0.0/8,1\n10.0.0.0/9,2\n10.0.0.1/8,1"), None);
    assert_eq!(conflicting_lines("net,n\n10.0.0.0/8,1\n10.0.0.0/9,2\n10.0.0.1/8,3"), Some([2, 4]));
}

/// A prefix of at most 8 bits. Random prefixes that are this short are often nested or equal.
#[derive(Debug)]
struct ShortPrefix {
    first_byte: u8,
    length: u32,
    is_v6: bool,
}

impl ShortPrefix {
    fn contains(&self, first_byte: u8, is_v6: bool) -> bool {
        self.is_v6 == is_v6 && u32::from(self.first_byte ^ first_byte) >> (8 - self.length) == 0
    }

    fn text(&self) -> String {
        format!("{}/{}", address_text(self.first_byte, 0, self.is_v6), self.length)
    }
}

fn short_prefix() -> impl Strategy<Value = ShortPrefix> {
    (any::<u8>(), 0..=8u32, any::<bool>()).prop_map(|(first_byte, length, is_v6)| ShortPrefix {
        first_byte,
        length,
        is_v6,
    })
}

/// An address that starts with `first_byte`, followed by `filler`.
fn address_text(first_byte: u8, filler: u8, is_v6: bool) -> String {
    if is_v6 { format!("{first_byte:02x}{filler:02x}::") } else { format!("{first_byte}.{filler}.{filler}.{filler}") }
}

proptest! {
    #[test]
    fn arbitrary_text_is_parsed_or_rejected_with_a_line_number(text in "([0-9a-c.,;:/#\" \té|-]{0,12}\n?){0,8}") {
        prop_assert!(parse_and_format(&text).err().is_none_or(|error| error.starts_with("line ")));
    }

    #[test]
    fn the_prefix_index_agrees_with_a_linear_search(
        prefixes in prop::collection::vec(short_prefix(), 1..30),
        probes: Vec<(u8, bool, bool)>,
    ) {
        let lines: Vec<String> = prefixes.iter().map(ShortPrefix::text).collect();
        let index = prefix_index(&lines.join("\n"));
        for (first_byte, is_v6, is_at_end_of_range) in probes {
            let matches = (0..).zip(&prefixes).filter(|(_, prefix)| prefix.contains(first_byte, is_v6));
            let expected_row = matches.min_by_key(|(row, prefix)| (Reverse(prefix.length), *row)).map(|(row, _)| row);

            let filler = if is_at_end_of_range { 255 } else { 0 };
            let probe = address::parse(&address_text(first_byte, filler, is_v6)).unwrap();
            prop_assert_eq!(index.find(probe.as_scalar()), expected_row);
        }
        prop_assert_eq!(index.find(ScalarRef::Null), None);
    }
}
