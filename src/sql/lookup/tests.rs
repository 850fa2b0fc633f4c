//! Files as people save them give one table or name their fault, and the index finds the longest prefix.

use proptest::prelude::*;

use super::LookupTable;
use super::index::LookupIndex;
use crate::types::{ScalarRef, address};

/// The names with their types, and then the rows.
fn shown(text: &str) -> Result<String, String> {
    let table = LookupTable::parse(text, &[])?;
    let names: Vec<_> = table
        .names
        .iter()
        .zip(&table.columns)
        .map(|(name, column)| format!("{} {}", name.to_lowercase(), column.ty))
        .collect();
    let row = |row| {
        table.columns.iter().map(|column| column.cell(row).display(column.ty).to_string()).collect::<Vec<_>>().join("|")
    };
    Ok([names.join("|")].into_iter().chain((0..table.lines.len()).map(row)).collect::<Vec<_>>().join("\n"))
}

#[test]
fn one_table_however_it_was_saved() {
    let expected = "prefix prefix|name string|max_pps integer\n10.1.0.0/16|Acme, Inc #2|50000\n2001:db8::/32|Bolt|1000000\n10.1.2.3/32|Core|";
    for text in [
        "prefix,name,max_pps\n10.1.0.0/16,\"Acme, Inc #2\",50000\n2001:db8::/32,Bolt,1000000\n10.1.2.3,Core,",
        "sep=;\nCustomers, as of 2024.03.01\n\nPrefix;Name;Max PPS;;\n;;;\n10.1.9.9/16;Acme, Inc #2;50 000\n2001:DB8::1/32;Bolt;1.000.000\n10.1.2.3/32;Core;N/A\n\n",
        "# ours\n prefix , name , max_pps\n\n10.1.0.0 / 255.255.0.0 , \"Acme, Inc #2\" , \"50,000\"\n# a \"remark\n2001:db8::/32,Bolt,1E+06 # big, really\n10.1.2.3,Core\n",
        "# prefix\tname\tmax_pps\n10.1.0.0/16\tAcme, Inc #2\t50000.0\n2001:db8::/32\tBolt\t1_000_000\n10.1.2.3\tCore\t-\n",
        "Customers,,\nprefix,name,max-pps\n10.1.0.0/16,\"Acme, Inc #2\",50000\nprefix,name,max-pps\n2001:db8::/32,Bolt,1000000\n10.1.2.3,Core,\n",
    ] {
        assert_eq!(shown(text).as_deref(), Ok(expected), "{text}");
    }
    for text in [
        "10.0.0.0/8\n::1\n",
        "Our networks\n\nprefix\n10.0.0.1/8 # all, or most\n; note\n::1/128#host",
        "\t10.0.0.0/8 \n\n// x\n::1\t\n",
    ] {
        assert_eq!(shown(text).as_deref(), Ok("prefix prefix\n10.0.0.0/8\n::1/128"), "{text}");
    }
    assert_eq!(
        shown("domain\na.com\nb.org\n10.0.0.1\nc.net").as_deref(),
        Ok("domain string\na.com\nb.org\n10.0.0.1\nc.net")
    );
    assert_eq!(
        shown("name,the max rate\nalice,n/a\nbob,5").as_deref(),
        Ok("name string|the_max_rate integer\nalice|\nbob|5")
    );
    assert_eq!(shown("53\n123\n").as_deref(), Ok("c1 integer\n53\n123"));
    assert_eq!(
        shown("port;share;on\n53;0,25;TRUE\n").as_deref(),
        Ok("port integer|share float|on boolean\n53|0.25|true")
    );
    assert_eq!(shown("# nothing yet\n").as_deref(), Ok("prefix prefix"));
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (text, words) in [
        ("10.0.0.300/8\n10.0.0.0/8\n", "line 1: `10.0.0.300/8` is not an address"),
        ("# c\n\nnet,n\n10.0.0.0/8,1\n10.0.0.0/33,2\n", "line 5, column net: `10.0.0.0/33`"),
        ("net,n\nexample.com,1\n10.0.0.0/8,2\n", "line 2, column net: `example.com`"),
        ("10.0.0.1\n10.0.0.2-10.0.0.9\n", "line 2: `10.0.0.2-10.0.0.9`"),
        ("net,n\n::1,1\n::2,10k\n::3,3", "line 3, column n: `10k` is not a number"),
        ("net;n\n::1;1.000\n", "line 2, column n: `1.000` could be 1000 or a fraction"),
        ("net,name\n::1,Acme, Inc\n", "line 2 has 3 values"),
        ("net,name\n::1,a\n::2,\"b\n::3,c\n", "line 3 has a quote that is never closed"),
    ] {
        assert!(shown(text).is_err_and(|error| error.contains(words)), "{text}: {:?}", shown(text));
    }
}

#[test]
fn only_rows_that_differ_conflict() {
    let conflict = |text| LookupIndex::new(&LookupTable::parse(text, &[]).unwrap(), 0, true).conflict;
    assert_eq!(conflict("net,n\n10.0.0.0/8,1\n10.0.0.0/9,2\n10.0.0.1/8,1"), None);
    assert_eq!(conflict("net,n\n10.0.0.0/8,1\n10.0.0.0/9,2\n10.0.0.1/8,3"), Some([2, 4]));
}

proptest! {
    #[test]
    fn no_text_makes_the_reader_panic(text in "([0-9a-c.,;:/#\" \té|-]{0,12}\n?){0,8}") {
        prop_assert!(shown(&text).err().is_none_or(|error| error.starts_with("line ")));
    }

    #[test]
    fn the_index_finds_what_a_search_of_all_rows_does(
        prefixes in prop::collection::vec((any::<u8>(), 0..=8u32, any::<bool>()), 1..30), probes: Vec<(u8, bool, bool)>,
    ) {
        let text = |top: u8, is_v6: bool, rest: u8| if is_v6 { format!("{top:02x}{rest:02x}::") } else { format!("{top}.{rest}.{rest}.{rest}") };
        let lines: Vec<_> = prefixes.iter().map(|&(top, length, is_v6)| format!("{}/{length}", text(top, is_v6, 0))).collect();
        let index = LookupIndex::new(&LookupTable::parse(&lines.join("\n"), &[]).unwrap(), 0, true);
        for (top, is_v6, is_last) in probes {
            let holding = (0..).zip(&prefixes).filter(|(_, p)| p.2 == is_v6 && u32::from(p.0 ^ top) >> (8 - p.1) == 0);
            let longest = holding.min_by_key(|(row, p)| (8 - p.1, *row)).map(|(row, _)| row);
            prop_assert_eq!(index.find(address::parse(&text(top, is_v6, 255 * u8::from(is_last))).unwrap().cell()), longest);
        }
        prop_assert_eq!(index.find(ScalarRef::Null), None);
    }
}
