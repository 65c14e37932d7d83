//! Values as people type them. Each error says what would be right.

use std::time::Duration;

use scoll::Collective;
use scoll::component::{SettingKind, same_name};
use scoll::tuned::{Algorithm, Plan, Rule, Rules};
use scoll_shm::copy::Stores;

type Result<T> = std::result::Result<T, String>;

/// Reads a size such as `4096`, `64k` or `1.5 MiB`. Every prefix is a power of 1024.
pub fn bytes(text: &str) -> Result<usize> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    bytes
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| format!("{text:?} is not a size: write it like 4096, 64k or 1MiB"))
}

/// Reads a time such as `30`, `1.5s`, `2 min` or `500ms`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(&text).ok());
    // A longer one would overflow the clock's arithmetic, and means never anyway.
    time.map(|time| time.min(Duration::from_secs(u32::MAX.into())))
        .ok_or_else(|| format!("{text:?} is not a time: write it like 30, 500ms or 2min"))
}

/// Reads `always`, `never`, or `auto` for neither.
pub(super) fn forced_or_auto(text: &str) -> Result<Option<bool>> {
    match &*text.trim().to_ascii_lowercase() {
        "auto" => Ok(None),
        "always" | "on" | "yes" | "true" | "1" => Ok(Some(true)),
        "never" | "off" | "no" | "false" | "0" => Ok(Some(false)),
        _ => Err(format!("{text:?} is not a choice: use auto, always or never")),
    }
}

pub(super) fn stores(text: &str) -> Result<Option<Stores>> {
    Ok(match one_of("kind of store", text, ["auto", "vector", "string", "streaming"])? {
        "vector" => Some(Stores::Vector),
        "string" => Some(Stores::String),
        "streaming" => Some(Stores::Streaming),
        _ => None,
    })
}

/// Reads the name of a collective.
pub fn collective(text: &str) -> Result<Collective> {
    Collective::from_name(text)
        .ok_or_else(|| unknown("collective", text, Collective::ALL.iter().map(|one| one.name())))
}

pub(super) fn unknown<'a>(
    what: &str,
    text: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    format!("{:?} is not a known {what}: use {}", text.trim(), Vec::from_iter(known).join(", "))
}

/// The spelling in `known` of the name `text`.
pub(super) fn one_of<'a>(
    what: &str,
    text: &str,
    known: impl IntoIterator<Item = &'a str> + Clone,
) -> Result<&'a str> {
    known
        .clone()
        .into_iter()
        .find(|name| same_name(name, text))
        .ok_or_else(|| unknown(what, text, known))
}

pub(super) fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a whole number in range"))
}

pub(super) fn flag(text: &str) -> Result<bool> {
    let word = one_of("truth value", text, ["true", "false", "1", "0", "yes", "no", "on", "off"])?;
    Ok(matches!(word, "true" | "1" | "yes" | "on"))
}

/// Reads `auto` as `None`, and anything else with `parse`.
pub(super) fn or_auto<T>(parse: fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<Option<T>> {
    move |text| (!same_name("auto", text)).then(|| parse(text)).transpose()
}

pub(super) fn level(text: &str) -> Result<u8> {
    Ok(number::<u32>(text)?.try_into().unwrap_or(u8::MAX))
}

pub(super) fn setting(kind: SettingKind, text: &str) -> Result<i32> {
    match kind {
        SettingKind::Flag => flag(text).map(i32::from),
        SettingKind::Bytes => bytes(text)?.try_into().map_err(|_| "use less than 2GiB".into()),
        _ => number(text),
    }
}

/// Reads `name`, or `name:fanout=4:segment=8k`.
pub(super) fn plan(collective: Collective, text: &str) -> Result<Plan> {
    let mut words = text.split(':');
    let name = words.next().unwrap_or_default();
    let algorithm =
        Algorithm::find(collective, name).ok_or_else(|| match Algorithm::all(collective) {
            [] => format!("{collective} has no algorithms to choose from"),
            known => unknown(
                &format!("algorithm of {collective}"),
                name,
                known.iter().map(|one| one.name()),
            ),
        })?;
    words.try_fold(algorithm.with_defaults(), |plan, word| {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let changed = match one_of("parameter", key, ["fanout", "radix", "segment"])? {
            "segment" => plan.with_segment(bytes(value)?),
            _ => plan.with_fanout(number(value)?),
        };
        changed.map_err(|error| format!("{}: {error}", algorithm.name()))
    })
}

/// Reads a list such as `allreduce:ring, bcast:chain:fanout=2`.
pub(super) fn forced(text: &str, rules: &mut Rules) -> Result<()> {
    for item in text.split([',', ';', '\n']).filter(|item| !item.trim().is_empty()) {
        let shape = || {
            format!(
                "{:?} should be a collective and an algorithm, as in allreduce:ring",
                item.trim()
            )
        };
        let (name, algorithm) = item.split_once([':', '=']).ok_or_else(shape)?;
        let collective = collective(name)?;
        if rules.as_slice().iter().any(|rule| rule.collective == collective) {
            return Err(format!("{collective} is named twice: keep one"));
        }
        let mut rule = Rule::new(collective, plan(collective, algorithm)?);
        rule.forced = true;
        rules.push(rule).map_err(|error| error.to_string())?;
    }
    Ok(())
}
