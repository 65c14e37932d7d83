//! Reads the tables in this folder. The build script and `cargo xtask` share this file.
#![allow(dead_code, reason = "each of the two reads other fields")]

/// A heading of a table, with its rows.
pub(crate) struct Section<Row> {
    pub(crate) title: &'static str,
    /// The module that has its functions, unless they are unsupported.
    pub(crate) module: Option<&'static str>,
    pub(crate) rows: Vec<Row>,
}

/// When an operation runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone)]
pub(crate) struct Function {
    /// Without `MPI_`, as the types are.
    pub(crate) name: String,
    pub(crate) parameters: Vec<String>,
    /// What it returns, unless that is an error code.
    pub(crate) result: Option<&'static str>,
    /// The Rust function that serves it.
    pub(crate) body: String,
    /// Which form it is, if that function serves all three.
    pub(crate) form: Option<Form>,
}

fn sections<Row>(table: &'static str, row: impl Fn(&'static str) -> Row) -> Vec<Section<Row>> {
    let section = |text: &'static str| {
        let (heading, rows) = text.split_once("]\n").expect("a heading ends with a bracket");
        let (title, module) = split_off(heading, " = ");
        Section { title, module, rows: rows.lines().map(&row).collect() }
    };
    table.split("\n\n[").skip(1).map(section).collect()
}

fn split_off(text: &'static str, separator: &str) -> (&'static str, Option<&'static str>) {
    text.split_once(separator).map_or((text, None), |(front, back)| (front, Some(back)))
}

/// One side of a type such as `const int|Count*`.
fn choose(parameter: &str, large: bool) -> String {
    let Some((small, other)) = parameter.split_once('|') else { return parameter.into() };
    let qualifier = if small.starts_with("const ") { "const " } else { "" };
    let stars = &other[other.trim_end_matches('*').len()..];
    if large { format!("{qualifier}{other}") } else { format!("{small}{stars}") }
}

/// All the functions that a row stands for, the plain one first.
fn expand(row: &'static str) -> Vec<Function> {
    let (row, body) = split_off(row, " = ");
    let (row, result) = split_off(row, " -> ");
    let (name, rest) = row.split_once('(').expect("a function has parameters");
    let (parameters, family) = rest.rsplit_once(')').expect("the parameters end");
    let lower = name.to_lowercase();
    let mut forms = vec![(name.to_string(), (!family.is_empty()).then_some(Form::Blocking), "")];
    if !family.is_empty() {
        let tail = if family == " collective" { ", Info, Request*" } else { ", Request*" };
        forms.push((format!("I{lower}"), Some(Form::Nonblocking), ", Request*"));
        forms.push((format!("{name}_init"), Some(Form::Persistent), tail));
    }
    let mut functions = Vec::new();
    for (name, form, tail) in forms {
        let all = format!("{parameters}{tail}");
        for suffix in ["", "_c"].into_iter().take(1 + usize::from(all.contains('|'))) {
            let parameters = all.split_terminator(", ").map(|one| choose(one, suffix == "_c"));
            functions.push(Function {
                name: format!("{name}{suffix}"),
                parameters: parameters.collect(),
                result,
                body: body.unwrap_or(&lower).into(),
                form,
            });
        }
    }
    functions
}

pub(crate) fn functions() -> Vec<Section<Vec<Function>>> {
    sections(include_str!("functions.txt"), expand)
}

pub(crate) fn callbacks() -> Vec<Function> {
    sections(include_str!("callbacks.txt"), expand).remove(0).rows.concat()
}

/// Names and values, under the title of their type.
pub(crate) fn constants() -> Vec<Section<(&'static str, &'static str)>> {
    sections(include_str!("constants.txt"), |row| row.split_once(' ').expect("it has a value"))
}
