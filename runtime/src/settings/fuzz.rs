//! Gives each setting arbitrary text.

use scoll::tuned::Rules;

use super::{Config, tuning};

/// The first byte picks a setting, and the rest is its value, and also a tuning file.
pub fn settings(bytes: &[u8]) {
    let Some((&choice, text)) = bytes.split_first() else { return };
    let (text, mut rules, mut again) =
        (String::from_utf8_lossy(text), Rules::default(), Rules::default());
    if tuning::read(&text, &mut rules).is_ok() {
        let written = tuning::render(rules.as_slice());
        tuning::read(&written, &mut again).unwrap();
        assert_eq!(tuning::render(again.as_slice()), written);
    }
    // A path would be opened, and the others that are left out hold for the whole process.
    let lasts = |name: &str| {
        name.ends_with("_PRIORITY")
            || name.ends_with("_BYTES")
            || ["SCOLL_TUNING", "SCOLL_VERBOSE"].contains(&name)
    };
    static NAMES: std::sync::OnceLock<Vec<String>> = std::sync::OnceLock::new();
    let names = NAMES.get_or_init(|| {
        Config::new()
            .resolve()
            .unwrap()
            .list()
            .iter()
            .map(|one| one.name.clone())
            .filter(|name| !lasts(name))
            .collect()
    });
    _ = Config::new().set(&names[usize::from(choice) % names.len()], &text).resolve();
    _ = (super::parse::level(&text), super::parse::flag(&text), super::parse::bytes(&text));
}
