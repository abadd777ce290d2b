//! A file's `[members]`. Their URLs and headers may hold secrets, so no error repeats one.

use std::{collections::BTreeMap, env};

use serde_json::Value;
use tower_keel_core::internal::digest::digest;

use crate::{
    ConfigError, Member,
    http::EndpointLayer,
    settings::{Build, Cooldown, Inherit, Invalid, MemberTable, Table, read},
};

/// A member as the file has it.
pub(super) struct Listed {
    pub(super) member: Member<EndpointLayer>,
    /// The top level's, with its own rate.
    pub(super) cooldown: Cooldown,
}

pub(super) fn read_all(
    members: Option<Value>,
    cooldown: Option<&Cooldown>,
) -> Result<Vec<Listed>, Invalid> {
    let mut all = Vec::new();
    for (name, settings) in
        table("members", members, "a table with one for each name, such as [members.openai]")?
    {
        let path = format!("members.{name:?}");
        if name.trim().is_empty() {
            return Err(Invalid::new(&path, "must have a name"));
        }
        let settings = table(&path, Some(settings), "a table of settings, with a `url`")?;
        let settings: MemberTable = read(&path, settings.into())?;
        // One that is turned off needs no secrets.
        if settings.enabled != Some(false) {
            all.push(settings.listed(&name, cooldown).map_err(|fault| fault.under(&path))?);
        }
    }
    Ok(all)
}

impl MemberTable {
    fn listed(self, name: &str, top: Option<&Cooldown>) -> Result<Listed, Invalid> {
        let url = self.url.ok_or_else(|| Invalid::new("url", "is missing"))?;
        let mut texts = vec![expand("url", &url)?];
        let mut endpoint = EndpointLayer::new(&texts[0]).map_err(at("url"))?;
        for (name, value) in table("headers", self.headers, "a table of names and values")? {
            if self.bearer.is_some() && name.trim().eq_ignore_ascii_case("authorization") {
                return Err(Invalid::new(
                    "bearer",
                    "can't be set along with an `Authorization` header",
                ));
            }
            let value = expand("headers", &value)?;
            endpoint = endpoint.header(&name, &value).map_err(at("headers"))?;
            texts.push(value);
        }
        if let Some(token) = self.bearer.map(|it| expand("bearer", &it)).transpose()? {
            if token.trim().to_ascii_lowercase().starts_with("bearer ") {
                return Err(Invalid::new(
                    "bearer",
                    "must be the token alone, without the word `Bearer`",
                ));
            }
            endpoint = endpoint.bearer(&token).map_err(at("bearer"))?;
            texts.push(token);
        }
        endpoint = match self.model {
            None => endpoint,
            Some(Value::Object(pairs)) => {
                let pairs = pairs.iter().map(|(name, own)| Ok((name, expand("model", own)?)));
                endpoint.model(pairs.collect::<Result<BTreeMap<_, _>, Invalid>>()?)?
            }
            Some(only) => endpoint.model(expand("model", &only)?)?,
        };
        for name in self.forward_headers.iter().flatten() {
            endpoint = endpoint.forward_header(name).map_err(at("forward_headers"))?;
        }
        endpoint = self
            .forward_parameters
            .iter()
            .flatten()
            .fold(endpoint, |it, name| it.forward_parameter(name));
        if self.forward_credentials == Some(true) {
            endpoint = endpoint.forward_credentials();
        }

        let own = Cooldown {
            enabled: self.rate.or(self.token_rate).map(|_| true),
            rate: self.rate,
            burst: self.burst,
            token_rate: self.token_rate,
            token_burst: self.token_burst,
            ..Cooldown::default()
        };
        let cooldown = own.inherit(top.cloned().unwrap_or_default());
        cooldown.build(name)?;
        let member = Member::new(name, endpoint).priority(self.priority.unwrap_or(0));
        let member = self.replica_of.iter().fold(member, |it, service| it.replica_of(service));
        Ok(Listed {
            member: member.at_address(digest(texts.iter().map(String::as_bytes))),
            cooldown,
        })
    }
}

fn table(
    path: &str,
    value: Option<Value>,
    allowed: &str,
) -> Result<serde_json::Map<String, Value>, Invalid> {
    let table = Table::new(path, value.unwrap_or_default());
    table.map(|it| it.0).map_err(|_| Invalid::new(path, format_args!("must be {allowed}")))
}

/// Gives a builder's error the `key` that the file has for the setting.
fn at(key: &'static str) -> impl Fn(ConfigError) -> Invalid {
    move |error| Invalid { key: key.into(), ..error.into() }
}

/// The text of `value`, with that of each environment variable that it names as `${NAME}`.
fn expand(key: &str, value: &Value) -> Result<String, Invalid> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        Value::Object(_) => {
            return Err(Invalid::new(
                key,
                r#"has a table in place of text: put a name that has a dot in quotes, and write "${NAME}" for an environment variable"#,
            ));
        }
        _ => {
            return Err(Invalid::new(
                key,
                r#"must be text, such as "${NAME}" for an environment variable"#,
            ));
        }
    };
    if text.replace("$$", "").rsplit_once("${").is_some_and(|(_, rest)| !rest.contains('}')) {
        return Err(Invalid::new(key, "has a `${` with no `}`"));
    }
    let variable =
        |name: &str| env::var(name).ok().filter(|it| !it.trim().is_empty()).map(Some).ok_or(());
    let expanded = shellexpand::env_with_context(&text, variable).map_err(|error| {
        // After a bare `$` it may be the rest of a secret.
        match text.contains(&format!("${{{}}}", error.var_name)) {
            true => Invalid::new(key, format_args!("names the environment variable {:?}, which is not set or is empty", error.var_name)),
            false => Invalid::new(key, "has a `$` that names no environment variable that is set; for the sign itself, write `$$`"),
        }
    });
    Ok(expanded?.into_owned())
}
