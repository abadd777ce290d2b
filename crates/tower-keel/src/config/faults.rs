//! Finding all that is wrong with a document, though a reading stops at the first fault.

use serde_json::Value;

use super::Config;
use crate::settings::{Invalid, same_name};

/// Each takes another reading of the whole document.
const MAX_FAULTS: usize = 20;

pub(super) struct Fault {
    pub(super) invalid: Invalid,
    /// As the document spells them, down to the key or else to the table that lacks it.
    pub(super) keys: Vec<String>,
}

/// Takes each faulty key out of `document`, and reads the rest again.
pub(super) fn read_or_list(mut document: Value) -> Result<Config, Vec<Fault>> {
    let (mut faults, mut removed) = (Vec::new(), Vec::<String>::new());
    for _ in 0..MAX_FAULTS {
        let invalid = match Config::read(document.clone()) {
            Ok(config) if faults.is_empty() => return Ok(config),
            Ok(_) => break,
            Err(invalid) => invalid,
        };
        let (keys, absent) = spelling(&document, &invalid.key);
        // What is missing only since it was taken out, or its preset was, is no further fault.
        let is_echo = !absent.is_empty()
            && removed.iter().any(|key| same_name(key, absent) || same_name(key, "preset"));
        let taken = keys.split_last().and_then(|(last, tables)| {
            let table = tables.iter().try_fold(&mut document, |table, key| table.get_mut(key))?;
            table.as_object_mut()?.remove_entry(last)
        });
        faults.extend((!is_echo).then_some(Fault { invalid, keys }));
        let Some((key, _)) = taken else { break };
        removed.push(key);
    }
    Err(faults)
}

/// The keys of `document` that lead along `path`, and the rest of that.
fn spelling<'p>(mut document: &Value, mut path: &'p str) -> (Vec<String>, &'p str) {
    let mut keys = Vec::new();
    while let Some(table) = document.as_object().filter(|_| !path.is_empty()) {
        let (first, others) = path.split_once('.').unwrap_or((path, ""));
        let after = |text: String| match path.strip_prefix(&text)? {
            "" => Some(""),
            rest => rest.strip_prefix('.'),
        };
        let exact = table.iter().filter_map(|entry @ (key, _)| {
            Some((
                entry,
                after(format!("{key:?}")).or_else(|| after(key.escape_debug().to_string()))?,
            ))
        });
        let alike = || Some((table.iter().find(|(key, _)| same_name(key, first))?, others));
        let Some(((key, value), rest)) = exact.min_by_key(|(_, rest)| rest.len()).or_else(alike)
        else {
            break;
        };
        keys.push(key.clone());
        (document, path) = (value, rest);
    }
    (keys, path)
}
