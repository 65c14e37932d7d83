//! Tuning files: the rules that `scoll tune` writes and `SCOLL_TUNING` loads.

use std::fmt::Write;
use std::io::Read;

use scoll::tuned::{Rule, Rules};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::parse;

/// The format that this release writes. It reads every one up to this.
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

const RULE_KEYS: [&str; 7] = [
    "collective",
    "algorithm",
    "min_ranks",
    "max_ranks",
    "min_bytes",
    "max_bytes",
    "shared_memory",
];

/// The text of a tuning file with these rules.
pub fn render(rules: &[Rule]) -> String {
    let mut text = format!("version = {VERSION}\n");
    for rule in rules {
        _ = write!(
            text,
            "\n[[rule]]\ncollective = \"{}\"\nalgorithm = \"{}\"\n",
            rule.collective, rule.plan
        );
        for (name, range) in [("ranks", &rule.ranks), ("bytes", &rule.bytes)] {
            for (side, value, open) in
                [("min", *range.start(), 0), ("max", *range.end(), usize::MAX)]
            {
                if value != open {
                    _ = writeln!(text, "{side}_{name} = {value}");
                }
            }
        }
        if let Some(shared) = rule.shared_memory {
            _ = writeln!(text, "shared_memory = {shared}");
        }
    }
    text
}

pub(super) fn load(path: &str, rules: &mut Rules) -> Result<(), String> {
    if path.is_empty() {
        return Ok(());
    }
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|error| format!("cannot read it as UTF-8 text: {error}"))? as u64
        > MAX_FILE_BYTES
    {
        return Err("a tuning file is at most 1 MiB, so this is something else".into());
    }
    self::read(&text, rules)
}

pub(super) fn read(text: &str, rules: &mut Rules) -> Result<(), String> {
    read_rules(text, rules).map_err(|(offset, cause)| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        format!("line {line}: {cause}")
    })
}

/// A fault, and its offset in the text.
type Fault = (usize, String);
type Value<'a, 'i> = &'a Spanned<DeValue<'i>>;

/// The value of each of `keys`. Any other key is a fault.
fn entries<'a, 'i, const N: usize>(
    table: &'a DeTable<'i>,
    keys: [&str; N],
) -> Result<[Option<Value<'a, 'i>>; N], Fault> {
    let mut values = [None; N];
    for (key, value) in table {
        let at = key.span().start;
        let known = parse::one_of("key", key.get_ref(), keys).map_err(|cause| (at, cause))?;
        let index = keys.iter().position(|&key| key == known).unwrap_or_default();
        if values[index].replace(value).is_some() {
            return Err((at, format!("{known} is given twice")));
        }
    }
    Ok(values)
}

/// Reads a value, whether or not it was put in quotes.
fn scalar<T>(
    value: Option<Value<'_, '_>>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Fault> {
    let Some(value) = value else { return Ok(None) };
    let parsed = match value.get_ref() {
        DeValue::String(text) => parse(text),
        DeValue::Integer(number) if number.radix() == 10 => parse(number.as_str()),
        DeValue::Boolean(truth) => parse(&truth.to_string()),
        _ => Err("expected a name, a decimal number, true or false".into()),
    };
    parsed.map(Some).map_err(|cause| (value.span().start, cause))
}

fn read_rules(text: &str, rules: &mut Rules) -> Result<(), Fault> {
    let table = DeTable::parse(text)
        .map_err(|error| (error.span().map_or(0, |span| span.start), error.message().to_owned()))?;
    // A later format may have other keys, so its version is the fault to report.
    let version =
        table.get_ref().iter().find(|(key, _)| key.get_ref().eq_ignore_ascii_case("version"));
    let supported = |text: &str| match parse::number(text)? {
        1..=VERSION => Ok(()),
        other => Err(format!(
            "this scoll reads version {VERSION}, not {other}: upgrade it, or run `scoll tune` again"
        )),
    };
    scalar(version.map(|(_, value)| value), supported)?
        .ok_or((0, format!("the file must start with `version = {VERSION}`")))?;
    let [_, Some(list)] = entries(table.get_ref(), ["version", "rule"])? else { return Ok(()) };
    let not_tables = || (list.span().start, "start each rule with [[rule]]".to_owned());
    for item in list.get_ref().as_array().ok_or_else(not_tables)? {
        let at = item.span().start;
        let rule = read_rule(item.get_ref().as_table().ok_or_else(not_tables)?, at)?;
        rules.push(rule).map_err(|error| (at, error.to_string()))?;
    }
    Ok(())
}

fn read_rule(table: &DeTable<'_>, at: usize) -> Result<Rule, Fault> {
    let [collective, algorithm, min_ranks, max_ranks, min_bytes, max_bytes, shared] =
        entries(table, RULE_KEYS)?;
    let missing = |key| (at, format!("this rule has no {key}"));
    let collective = scalar(collective, parse::collective)?.ok_or_else(|| missing("collective"))?;
    let plan = scalar(algorithm, |text| parse::plan(collective, text))?
        .ok_or_else(|| missing("algorithm"))?;
    let mut rule = Rule::new(collective, plan);
    rule.ranks = scalar(min_ranks, parse::number)?.unwrap_or(0)
        ..=scalar(max_ranks, parse::number)?.unwrap_or(usize::MAX);
    rule.bytes = scalar(min_bytes, parse::bytes)?.unwrap_or(0)
        ..=scalar(max_bytes, parse::bytes)?.unwrap_or(usize::MAX);
    rule.shared_memory = scalar(shared, parse::flag)?;
    if rule.ranks.is_empty() || rule.bytes.is_empty() {
        return Err((at, "a minimum of this rule is above its maximum".into()));
    }
    Ok(rule)
}
