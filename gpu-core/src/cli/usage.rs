//! A mistake on the command line, as one line. clap's own message takes several.

use super::{foreign_flags, stderr};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use std::error::Error;

/// Says what is wrong with the arguments, and what to do about it.
pub fn usage_error(error: &clap::Error) -> anyhow::Error {
    let mut parts = vec![complaint(error)];
    let is_unknown = error.kind() == ErrorKind::UnknownArgument;
    if is_unknown
        && let Some(flag) = error.get(ContextKind::InvalidArg)
        && let Some(hint) = foreign_flags::hint(stderr::tool(), &flag.to_string())
    {
        return anyhow::anyhow!("{}; {hint}", parts[0]);
    }
    for (kind, what) in
        [(ContextKind::SuggestedArg, "argument"), (ContextKind::SuggestedValue, "value")]
    {
        if let Some(similar) = error.get(kind) {
            parts.push(format!("a similar {what} exists: '{similar}'"));
        }
    }
    // For an unknown flag clap's tip is to put `--` before it, which would run it as the command.
    if !is_unknown && let Some(ContextValue::StyledStrs(tips)) = error.get(ContextKind::Suggested) {
        parts.extend(tips.iter().map(ToString::to_string));
    }
    let line = parts.join("; ");
    // A message gives its way out after a semicolon, and a value's parser may have given one.
    let advice = if line.contains("; ") { "" } else { "; see --help" };
    anyhow::anyhow!("{line}{advice}")
}

fn complaint(error: &clap::Error) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (flag, value) = (context(ContextKind::InvalidArg), context(ContextKind::InvalidValue));
    match error.kind() {
        ErrorKind::UnknownArgument => format!("unexpected argument '{flag}' found"),
        ErrorKind::ArgumentConflict => {
            let others = match error.get(ContextKind::PriorArg) {
                Some(ContextValue::Strings(others)) => others.join("' or '"),
                _ => context(ContextKind::PriorArg),
            };
            if others == flag {
                format!("the argument '{flag}' cannot be used multiple times")
            } else {
                format!("the argument '{flag}' cannot be used with '{others}'")
            }
        }
        ErrorKind::InvalidValue => {
            let mut complaint = if value.is_empty() {
                format!("a value is required for '{flag}' but none was supplied")
            } else {
                format!("invalid value '{value}' for '{flag}'")
            };
            let choices = context(ContextKind::ValidValue);
            if !choices.is_empty() {
                complaint += &format!(" [possible values: {choices}]");
            }
            complaint
        }
        ErrorKind::ValueValidation => {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            format!("invalid value '{value}' for '{flag}'{cause}")
        }
        ErrorKind::TooManyValues => {
            format!("unexpected value '{value}' for '{flag}' found; no more were expected")
        }
        ErrorKind::MissingRequiredArgument => {
            format!("the following required arguments were not provided: {flag}")
        }
        kind if flag.is_empty() => kind.as_str().unwrap_or("cannot read the arguments").into(),
        kind => format!("{kind}: '{flag}'"),
    }
}
