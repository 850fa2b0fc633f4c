//! Decides which column of a file supplies each column of its table.
//!
//! Declared columns are bound by name if the header has any of their names, and otherwise by position.

use super::address_layout::{ColumnPair, PairKind};
use super::cell_text::{is_missing_value, is_same_name, looks_like_address, name_words};
use super::schema::{ColumnSpec, ColumnType, TableSchema};
use super::text_table::{Syntax, TextTable};

pub struct BoundColumn {
    /// The name is empty for an undeclared column that the file does not name.
    pub spec: ColumnSpec,
    /// The file's column, or `None` for an optional column that the file lacks.
    pub source: Option<usize>,
}

pub struct Binding {
    pub columns: Vec<BoundColumn>,
    /// The number of cells that a row may have. In a longer row, the values may have been shifted by a stray delimiter.
    pub width: usize,
}

pub fn bind_columns(table: &mut TextTable, schema: &TableSchema, pair: Option<ColumnPair>) -> Result<Binding, String> {
    let mut binding = bind_ordered_columns(table, schema, pair)?;
    for spec in &schema.named_columns {
        if !binding.columns.iter().any(|column| column.spec.name.eq_ignore_ascii_case(&spec.name)) {
            let source = table.header.iter().position(|cell| is_same_name(cell, &spec.name));
            binding.columns.push(BoundColumn { spec: spec.clone(), source });
        }
    }
    Ok(binding)
}

fn bind_ordered_columns(
    table: &mut TextTable,
    schema: &TableSchema,
    pair: Option<ColumnPair>,
) -> Result<Binding, String> {
    let width = if table.header.is_empty() { table.rows.max_width.max(1) } else { table.header.len() };
    if schema.columns.is_empty() {
        let column = |index: usize| {
            let name = table.header.get(index).map_or(String::new(), |cell| to_column_name(cell));
            BoundColumn { spec: ColumnSpec { name, ty: None, is_optional: false }, source: Some(index) }
        };
        return Ok(Binding { columns: (0..width).map(column).collect(), width });
    }
    let has_declared_name = schema
        .columns
        .iter()
        .chain(&schema.named_columns)
        .any(|spec| table.header.iter().any(|cell| is_same_name(cell, &spec.name)));
    // The members of a JSON object have no order.
    let is_json_object = !matches!(table.syntax, Syntax::Delimited(_)) && table.header.len() > 1;
    if has_declared_name || is_json_object {
        return Ok(Binding { columns: bind_by_name(table, schema, pair)?, width });
    }
    let holds_addresses = |column: &usize| {
        table.rows.column_cells(*column).find(|cell| !is_missing_value(cell)).is_some_and(looks_like_address)
    };
    if let Some(column @ 1..) =
        (0..width).find(holds_addresses).filter(|_| is_same_name(&schema.columns[0].name, "prefix"))
    {
        let names = Vec::from_iter(schema.columns.iter().map(|spec| spec.name.as_str())).join(", ");
        return Err(format!(
            "its addresses are in column {}, and not in the first; give it a header with these names, in any order: {names}",
            column + 1
        ));
    }
    Ok(bind_by_position(table, schema, pair))
}

/// Makes a header cell usable as a name in a query. For example, `Max PPS` becomes `Max_PPS`.
fn to_column_name(cell: &str) -> String {
    cell.replace(|c: char| c.is_whitespace() || c == '-' || c.is_control(), "_")
}

/// Whether the words of one name are all in the other, as with `pps` and `max_pps`.
fn is_similar_name(a: &str, b: &str) -> bool {
    let (a, b) = (name_words(a), name_words(b));
    let is_subset =
        |part: &[String], whole: &[String]| !part.is_empty() && part.iter().all(|word| whole.contains(word));
    is_subset(&a, &b) || is_subset(&b, &a)
}

fn bind_by_name(
    table: &mut TextTable,
    schema: &TableSchema,
    pair: Option<ColumnPair>,
) -> Result<Vec<BoundColumn>, String> {
    let header = &table.header;
    let is_declared = |column: usize| {
        schema.columns.iter().chain(&schema.named_columns).any(|spec| is_same_name(&header[column], &spec.name))
    };
    let is_in_pair = |column: usize| pair.is_some_and(|pair| pair.second_column == column);
    let mut unused: Vec<usize> =
        (0..header.len()).filter(|&column| !is_declared(column) && !is_in_pair(column)).collect();
    let listed = |columns: &mut dyn Iterator<Item = usize>| {
        columns.map(|column| header[column].escape_debug().to_string()).collect::<Vec<_>>().join(", ")
    };

    let mut columns = Vec::new();
    for (position, spec) in schema.columns.iter().enumerate() {
        let mut matches = (0..header.len()).filter(|&column| is_same_name(&header[column], &spec.name));
        let mut source = matches.next();
        if matches.next().is_some() {
            return Err(format!("its header has more than one column named {}", spec.name));
        }
        // In `network,prefix,name`, the column `prefix` is the length of the network.
        if let Some(pair) = pair.filter(|pair| position == 0 && source == Some(pair.second_column)) {
            source = Some(pair.address_column);
        }
        // A file whose columns are in the declared order may call them something else.
        let holds_addresses =
            || table.rows.column_cells(0).find(|cell| !is_missing_value(cell)).is_some_and(looks_like_address);
        if source.is_none()
            && unused.contains(&position)
            && (is_similar_name(&header[position], &spec.name) || (position == 0 && holds_addresses()))
            // `pps` can stand for `max_pps`, but `max_syn_pps` is another limit.
            && (spec.ty != Some(ColumnType::Number) || name_words(&header[position]).len() <= name_words(&spec.name).len())
        {
            source = Some(position);
            if matches!(table.syntax, Syntax::Delimited(_)) {
                table.warnings.push(format!(
                    "it has no column {}, so its column {} is used instead",
                    spec.name,
                    listed(&mut [position].into_iter())
                ));
            }
        }
        if source.is_none() && !spec.is_optional {
            // The first column is normally the key, without which the table is useless.
            let alternative =
                if position == 0 { String::new() } else { format!(", or declare `{} OPTIONAL`", spec.name) };
            let names = listed(&mut (0..header.len()));
            return Err(format!(
                "it has no column {}; its columns are {names}. Rename a column{alternative}",
                spec.name
            ));
        }
        unused.retain(|&column| Some(column) != source);
        columns.push(BoundColumn { spec: spec.clone(), source });
    }

    let missing: Vec<&str> =
        columns.iter().filter(|column| column.source.is_none()).map(|column| column.spec.name.as_str()).collect();
    if !missing.is_empty() && !unused.is_empty() {
        let warning = format!(
            "it has no column {}, and these of its columns are ignored: {}",
            missing.join(" or "),
            listed(&mut unused.into_iter())
        );
        table.warnings.push(warning);
    }
    Ok(columns)
}

fn bind_by_position(table: &mut TextTable, schema: &TableSchema, pair: Option<ColumnPair>) -> Binding {
    let consumed = pair
        .filter(|pair| !pair.is_declared && !matches!(pair.kind, PairKind::Ambiguous(_)))
        .map(|pair| pair.second_column);
    // With a header, a declaration that has a name for every column also has one for the second of the pair.
    let consumed = consumed.filter(|_| table.header.is_empty() || table.header.len() > schema.columns.len());
    let sources = (0..).filter(|&column| Some(column) != consumed);
    let columns: Vec<_> = schema
        .columns
        .iter()
        .zip(sources)
        .map(|(spec, source)| BoundColumn { spec: spec.clone(), source: Some(source) })
        .collect();

    for BoundColumn { spec, source } in &columns {
        let own_name = source.and_then(|column| table.header.get(column));
        let is_meant_for_another = |name: &&String| {
            let is_doubtful = spec.ty == Some(ColumnType::Number)
                || schema.columns.iter().any(|other| is_similar_name(name, &other.name));
            is_doubtful && !is_similar_name(name, &spec.name)
        };
        if let Some(name) = own_name.filter(is_meant_for_another) {
            let name = name.escape_debug();
            table.warnings.push(format!(
                "its header has none of the declared names, so its column {name} is read as {}",
                spec.name
            ));
        }
    }

    // Further columns are ignored if every row has them. Three digits could be the end of an unquoted `50,000`.
    let rows = &table.rows;
    let declared_width = schema.columns.len() + usize::from(consumed.is_some());
    let ignored_address = (0..rows.len()).find(|&row| looks_like_address(rows.cell(row, declared_width)));
    if let Some(row) =
        ignored_address.filter(|_| table.header.is_empty() && pair.is_none() && schema.format.layout.is_none())
    {
        table.warnings.push(format!(
            "line {} has a further address, which is ignored; put each on a line of its own",
            rows.line_numbers[row]
        ));
    }
    let is_regular = (0..rows.len()).all(|row| rows.width(row) == rows.max_width);
    let is_digit_group = |cell: &str| cell.len() == 3 && cell.bytes().all(|byte| byte.is_ascii_digit());
    let has_split_numbers = table.syntax.delimiter() == ',' && rows.column_cells(declared_width).all(is_digit_group);
    let width = match table.header.len() {
        0 if is_regular && !has_split_numbers => rows.max_width,
        header_width => header_width,
    };
    Binding { columns, width: width.max(declared_width) }
}
