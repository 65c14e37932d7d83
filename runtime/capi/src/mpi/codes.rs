//! Error classes, codes and strings.
//!
//! scoll's own codes are the bare classes. The string of a class ends with the cause of the last
//! error that the calling thread met, if that was of this class.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;

/// By number, from `MPI_SUCCESS` to `MPI_ERR_ABI`.
const CLASSES: [&str; ERR_ABI as usize + 1] = [
    "no error",
    "invalid buffer",
    "invalid count",
    "invalid datatype",
    "invalid tag",
    "invalid communicator",
    "invalid rank",
    "invalid request",
    "invalid root",
    "invalid group",
    "invalid operator",
    "invalid topology",
    "invalid dimensions",
    "invalid argument",
    "unknown error",
    "message truncated",
    "other error",
    "internal error",
    "request pending",
    "error in a status",
    "access denied",
    "invalid access mode",
    "invalid assertion",
    "invalid file name",
    "invalid base address",
    "conversion failed",
    "invalid displacement",
    "data representation already defined",
    "file exists",
    "file in use",
    "invalid file",
    "invalid info key",
    "no such info key",
    "invalid info value",
    "invalid info",
    "input or output failed",
    "invalid attribute key",
    "invalid lock type",
    "no such service",
    "out of memory",
    "ranks made different calls",
    "out of space",
    "no such file",
    "invalid port",
    "quota exceeded",
    "read-only file",
    "memory cannot be attached",
    "conflicting accesses",
    "outside the window",
    "memory cannot be shared",
    "wrong synchronisation",
    "invalid service",
    "invalid size",
    "cannot spawn",
    "unsupported data representation",
    "unsupported operation",
    "invalid window",
    "wrong kind of window",
    "a peer has gone",
    "value too large",
    "invalid session",
    "invalid error handler",
    "ABI error",
];

/// The class and string of each class and code that the program has added.
static ADDED: Mutex<BTreeMap<c_int, (c_int, Vec<u8>)>> = Mutex::new(BTreeMap::new());
/// The highest class, which `MPI_LASTUSEDCODE` points at.
pub(super) static LAST_USED: AtomicI32 = AtomicI32::new(ERR_LASTCODE);

thread_local! {
    static LAST: RefCell<(c_int, String)> = const { RefCell::new((-1, String::new())) };
}

pub(super) fn remember(code: c_int, message: &str) {
    // A thread that is ending has nowhere to keep it.
    _ = LAST.try_with(|last| last.replace((code, message.into())));
}

fn look_up(code: c_int) -> Result<(c_int, Vec<u8>)> {
    let known = match CLASSES.get(code as usize) {
        Some(text) => Some((code, text.as_bytes().into())),
        None if code == ERR_LASTCODE => Some((code, b"the last predefined code".into())),
        None => lock(&ADDED).get(&code).cloned(),
    };
    known.ok_or_else(|| fail!(ERR_ARG, "{code} is not an error code"))
}

pub(super) fn describe(code: c_int) -> Option<Vec<u8>> {
    look_up(code).ok().map(|(_, text)| text)
}

pub(crate) fn error_class(code: c_int, class: Out<c_int>) -> Result {
    class.set(look_up(code)?.0)
}

pub(crate) fn error_string(code: c_int, string: Out<u8>, len: Out<c_int>) -> Result {
    let mut text = look_up(code)?.1;
    if let Ok((last, cause)) = LAST.try_with(|last| last.borrow().clone())
        && last == code
        && code < ERR_LASTCODE
    {
        text.extend(format!(" ({cause})").bytes());
    }
    len.put(string.put_text(MAX_ERROR_STRING, &text)?)
}

fn change<T>(
    change: impl FnOnce(&mut BTreeMap<c_int, (c_int, Vec<u8>)>) -> Result<T>,
) -> Result<T> {
    let mut added = lock(&ADDED);
    let result = change(&mut added);
    let highest = added.iter().rev().find(|(code, (class, _))| *code == class);
    LAST_USED.store(highest.map_or(ERR_LASTCODE, |(class, _)| *class), Relaxed);
    result
}

fn add(class: Option<c_int>, made: Out<c_int>) -> Result {
    change(|added| {
        let code = added.last_key_value().map_or(ERR_LASTCODE, |(last, _)| *last) + 1;
        made.set(code)?;
        added.insert(code, (class.unwrap_or(code), Vec::new()));
        Ok(())
    })
}

fn not_added(code: c_int) -> Failure {
    fail!(ERR_ARG, "{code} is not a class or code that the program added")
}

fn set_string(code: c_int, text: &[u8]) -> Result {
    lock(&ADDED).get_mut(&code).ok_or_else(|| not_added(code))?.1 = text.into();
    Ok(())
}

fn remove(code: c_int, is_class: bool) -> Result {
    change(|added| {
        let entry = added.get(&code).filter(|(class, _)| (*class == code) == is_class);
        let has_string = !entry.ok_or_else(|| not_added(code))?.1.is_empty();
        let has_codes = added.iter().any(|(other, (class, _))| *class == code && *other != code);
        ensure!(!has_string && !has_codes, ERR_ARG, "remove the string and codes of {code} first");
        added.remove(&code);
        Ok(())
    })
}

pub(crate) fn add_error_class(class: Out<c_int>) -> Result {
    add(None, class)
}

pub(crate) fn add_error_code(class: c_int, code: Out<c_int>) -> Result {
    ensure!(look_up(class)?.0 == class, ERR_ARG, "{class} is a code, not a class");
    add(Some(class), code)
}

pub(crate) fn add_error_string(code: c_int, string: In<u8>) -> Result {
    let (text, most) = (string.text()?, MAX_ERROR_STRING as usize - 1);
    ensure!(text.len() <= most, ERR_ARG, "an error string has at most {most} bytes");
    set_string(code, text)
}

pub(crate) fn remove_error_class(class: c_int) -> Result {
    remove(class, true)
}

pub(crate) fn remove_error_code(code: c_int) -> Result {
    remove(code, false)
}

pub(crate) fn remove_error_string(code: c_int) -> Result {
    set_string(code, b"")
}
