//! Flattens JSON into rows, so that the lists of cloud providers and of blocklist publishers load as they are.
//!
//! Each line of JSON lines, and each element of a list of objects or of addresses, becomes a row. A row also has the
//! members of the objects around it. The row's address is repeated in a first column named `prefix`, because publishers use
//! different names for IPv4 and IPv6. For example, this document gives two rows:
//!
//! ```text
//! {"region": "north", "hosts": ["192.0.2.1", "2001:db8::1"]}
//!
//! prefix       region  list
//! 192.0.2.1    north   hosts
//! 2001:db8::1  north   hosts
//! ```

use serde_json::{Deserializer, Map, Value};

use super::cell_text::{has_any_word, looks_like_address};
use super::records::MAX_COLUMNS;
use super::text_table::{Syntax, TextRows, TextTable};

/// A parsed value takes many times the memory of its text.
const MAX_VALUE_MIB: usize = 64;
/// The limit on the text of all rows, in which the members of the outer objects are repeated.
const MAX_ROW_MIB: usize = 1024;
/// Of several addresses in one row, the first whose name has one of these words is the row's address.
const KEY_WORDS: [&[&str]; 2] =
    [&["prefix", "cidr", "network", "subnet", "start", "first", "from"], &["ip", "address"]];

/// A list whose name has one of these words supplies the rows, even beside an address such as a gateway.
const LIST_WORDS: [&str; 5] = ["prefixes", "cidrs", "networks", "subnets", "ranges"];

/// A member's name, and its value as text.
type Field<'a> = (&'a str, String);

pub fn is_json(text: &str) -> bool {
    let mut marks = text.chars().filter(|c| !c.is_whitespace());
    matches!((marks.next(), marks.next()), (Some('{'), _) | (Some('['), Some('{' | '[' | '"' | ']' | '0'..='9')))
}

pub fn read_json(text: &str) -> Result<TextTable, String> {
    let is_whole_value =
        |line: &str| line.len() <= MAX_VALUE_MIB << 20 && serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok();
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    if text.len() > MAX_VALUE_MIB << 20 && !lines().all(is_whole_value) {
        return Err(format!("a JSON file of more than {MAX_VALUE_MIB} MiB must have one value on each line"));
    }
    let has_lines = lines().next().is_some_and(is_whole_value) && lines().nth(1).is_some();
    let mut builder = RowBuilder { names: vec!["prefix".into()], ..RowBuilder::default() };

    let mut values = Deserializer::from_str(text).into_iter::<Value>();
    let (mut line_number, mut counted_bytes) = (1, 0);
    while let Some(value) = values.next() {
        let value = value.map_err(|error| format!("line {} is not valid JSON: {error}", error.line()))?;
        line_number += text[counted_bytes..values.byte_offset()].matches('\n').count() as u32;
        counted_bytes = values.byte_offset();
        builder.line_number = has_lines.then_some(line_number);
        // Spamhaus ends its lists with such a line.
        if value["type"] != "metadata" {
            builder.add_value(&value, &[], !has_lines)?;
        }
    }
    Ok(builder.finish(if has_lines { Syntax::JsonLines } else { Syntax::JsonDocument }))
}

#[derive(Default)]
struct RowBuilder {
    names: Vec<String>,
    rows: TextRows,
    row_bytes: usize,
    /// The current line of a file of JSON lines.
    line_number: Option<u32>,
}

/// The members of an object and of the objects that are nested directly in it.
#[derive(Default)]
struct Members<'a> {
    scalars: Vec<Field<'a>>,
    arrays: Vec<(&'a str, &'a [Value])>,
}

impl<'a> Members<'a> {
    fn collect(&mut self, object: &'a Map<String, Value>) {
        for (name, value) in object {
            match value {
                Value::Object(_) => {}
                Value::Array(items) => self.arrays.push((name, items)),
                scalar => self.scalars.push((name, to_text(scalar))),
            }
        }
        // The outer members come first, and so take precedence.
        object.values().filter_map(Value::as_object).for_each(|nested| self.collect(nested));
    }
}

fn to_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().into(),
        other => other.to_string(),
    }
}

impl RowBuilder {
    /// Adds the rows in a value. `outer` has the members of the objects around it, innermost first.
    fn add_value(&mut self, value: &Value, outer: &[Field], is_root: bool) -> Result<(), String> {
        let mut members = Members::default();
        match value {
            Value::Array(items) => return items.iter().try_for_each(|item| self.add_value(item, outer, false)),
            Value::Object(object) => members.collect(object),
            scalar => {
                let text = to_text(scalar);
                members.scalars.push((if looks_like_address(&text) { "prefix" } else { "value" }, text));
            }
        }
        let Members { mut scalars, mut arrays } = members;
        let own_count = scalars.len();
        let has_address = scalars.iter().any(|(_, text)| looks_like_address(text));
        let has_rows = |items: &[Value]| {
            items.iter().any(|item| item.is_object() || item.as_str().is_some_and(looks_like_address))
        };
        let mut lists: Vec<_> = arrays
            .extract_if(.., |(name, items)| {
                (is_root || !has_address || has_any_word(name, &LIST_WORDS)) && has_rows(items)
            })
            .collect();
        if lists.is_empty() && is_root && !has_address {
            lists = std::mem::take(&mut arrays);
        }
        scalars.extend_from_slice(outer);
        if lists.is_empty() {
            let join = |items: &[Value]| items.iter().map(to_text).collect::<Vec<_>>().join(",");
            scalars.extend(arrays.into_iter().map(|(name, items)| (name, join(items))));
            return self.add_row(&scalars, own_count);
        }
        for (name, items) in lists {
            let fields: Vec<Field> = scalars.iter().cloned().chain([("list", name.into())]).collect();
            items.iter().try_for_each(|item| self.add_value(item, &fields, false))?;
        }
        Ok(())
    }

    /// Adds a row, whose first `own_count` fields are its own. Of several fields with one name, the first counts.
    fn add_row(&mut self, fields: &[Field], own_count: usize) -> Result<(), String> {
        let position = self.line_number.unwrap_or(self.rows.len() as u32 + 1);
        let addresses = || fields[..own_count].iter().filter(|(_, text)| looks_like_address(text));
        let by_name = KEY_WORDS.iter().find_map(|words| addresses().find(|(name, _)| has_any_word(name, words)));
        let address = by_name.or_else(|| addresses().next());
        // A mistyped address must not disappear from the first column.
        let is_address_member = |(name, _): &&Field| has_any_word(name, &["prefix", "cidr"]);
        let address = address.or_else(|| fields[..own_count].iter().find(is_address_member));

        let mut cells: Vec<Option<&str>> = vec![address.map(|(_, text)| text.as_str())];
        for (name, text) in fields {
            let column = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
                self.names.push((*name).into());
                self.names.len() - 1
            });
            cells.resize(cells.len().max(column + 1), None);
            cells[column].get_or_insert(text);
            self.row_bytes += text.len() + self.names.len();
            if self.names.len() > MAX_COLUMNS || self.row_bytes > MAX_ROW_MIB << 20 {
                return Err(format!(
                    "the JSON has more than {MAX_COLUMNS} different members or {MAX_ROW_MIB} MiB of rows"
                ));
            }
        }
        self.rows.push(position, &cells.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>());
        Ok(())
    }

    /// Removes the column `prefix` if no row has an address.
    fn finish(mut self, syntax: Syntax) -> TextTable {
        if self.names.len() > 1 && self.rows.column_cells(0).all(str::is_empty) {
            self.rows = self.rows.select(0..self.rows.len(), 1);
            self.names.remove(0);
        }
        TextTable { header: self.names, rows: self.rows, syntax, warnings: Vec::new() }
    }
}
