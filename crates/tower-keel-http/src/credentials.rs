//! What of a request may go to a host that its credentials are not meant for.
//!
//! Any header can carry a secret, so only known ones pass. Parameters carry the request's meaning, so
//! there only the names that look like a secret's are removed.

use http::{HeaderName, HeaderValue, header::COOKIE};

use crate::vendor::{CREDENTIAL_HEADERS, PRECONDITIONS, VERSION_HEADERS};

/// Without one of these a request means something else, so they pass even if they are marked sensitive.
#[rustfmt::skip]
const MEANINGFUL_HEADERS: &[&str] = &[
    // The content, and its framing.
    "content-type", "content-length", "content-encoding", "content-language", "content-disposition",
    "content-range", "content-digest", "content-md5", "repr-digest", "transfer-encoding", "te", "trailer", "expect",
    // What is asked for.
    "accept", "accept-charset", "accept-encoding", "accept-language", "prefer",
    "range", "if-range", "if-modified-since", "cache-control", "pragma", "last-event-id",
    // What makes a write safe to repeat.
    "idempotency-key", "x-idempotency-key", "paypal-request-id", "repeatability-request-id",
    "repeatability-first-sent",
    // Upgrades, and gRPC.
    "connection", "upgrade", "sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions",
    "grpc-timeout", "grpc-encoding", "grpc-accept-encoding", "grpc-previous-rpc-attempts",
];

/// These only say where a request comes from. `baggage` is left out, since it holds whatever the application
/// puts there.
#[rustfmt::skip]
const TRACING_HEADERS: &[&str] = &[
    "traceparent", "tracestate", "b3", "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled",
    "x-b3-flags", "x-request-id", "x-correlation-id", "x-amzn-trace-id", "x-cloud-trace-context",
    "grpc-trace-bin", "uber-trace-id", "sentry-trace", "x-datadog-trace-id", "x-datadog-parent-id",
    "x-datadog-sampling-priority", "user-agent",
];

/// A name looks like a secret's if one of its words ends so, as in `apikey` and `client_secret`.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "key", "keyid", "token", "secret", "password", "passwd", "passphrase", "passcode", "signature", "credential",
    "credentials", "auth", "authorization", "session", "sessionid", "sessid", "assertion", "jwt", "hmac",
];
/// Or if one of its words is one of these.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "sig", "sign", "pw", "pwd", "pass", "pat", "sid", "otp", "bearer", "sas", "ticket", "appid", "samlresponse",
    "samlart",
];
/// These only happen to end so.
const PLAIN_WORDS: &[&str] =
    &["monkey", "donkey", "turkey", "hockey", "jockey", "whiskey", "hotkey"];
/// And a key or a token with one of these words before it says which data is wanted.
#[rustfmt::skip]
const DATA_WORDS: &[&str] = &[
    "page", "pagination", "next", "previous", "prev", "continuation", "cursor", "sync", "delta", "skip", "start",
    "sort", "order", "group", "partition", "row", "primary", "object", "cache", "project", "issue", "idempotency",
];

pub(crate) fn is_harmless(name: &HeaderName, value: &HeaderValue) -> bool {
    let is_in = |list: &[&str]| list.contains(&name.as_str());
    [MEANINGFUL_HEADERS, &PRECONDITIONS, &VERSION_HEADERS].into_iter().any(is_in)
        || !value.is_sensitive() && is_in(TRACING_HEADERS)
}

pub(crate) fn is_credential(name: &HeaderName) -> bool {
    let is_known = name == COOKIE || CREDENTIAL_HEADERS.contains(name);
    is_known || !MEANINGFUL_HEADERS.contains(&name.as_str()) && looks_secret(name.as_str())
}

/// The decoded name of a query's `name=value`.
pub(crate) fn name_of(parameter: &str) -> String {
    form_urlencoded::parse(parameter.as_bytes()).next().unwrap_or_default().0.into_owned()
}

pub(crate) fn looks_secret(name: &str) -> bool {
    let words = words(name);
    let is_secret = |(at, word): (usize, &String)| {
        let before = SECRET_ENDINGS.iter().find_map(|ending| word.strip_suffix(ending));
        let qualifier =
            before.filter(|rest| !rest.is_empty()).or(words[..at].last().map(String::as_str));
        let names_data = (word.ends_with("key") || word.ends_with("token"))
            && qualifier.is_some_and(|qualifier| DATA_WORDS.contains(&qualifier));
        before.is_some() && !names_data && !PLAIN_WORDS.contains(&word.as_str())
            || SECRET_WORDS.contains(&word.as_str())
    };
    // Alone, `code` is Azure Functions' key and OAuth's grant.
    words == ["code"] || words.iter().enumerate().any(is_secret)
}

/// In lower case, from `snake_case`, `kebab-case` or `camelCase`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut last) = (String::new(), ' ');
    for letter in name.chars() {
        if letter.is_uppercase() && last.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
        last = letter;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_judged_by_the_words_of_its_decoded_name() {
        let secret = "key token sig api%5Fkey apiKey APIKEY api-key x+api+key access_token accesstoken \
            private_token client_secret X-Amz-Signature X-Amz-Credential X-Amz-Security-Token AWSAccessKeyId \
            subscription-key password pwd jwt auth code PHPSESSID token2 auth%5Btoken%5D %74oken page_access_token \
            pw gitlab_pat SAMLResponse SAMLart";
        for name in secret.split_whitespace() {
            assert!(looks_secret(&name_of(&format!("{name}=1"))), "{name}");
        }
        let plain = "q alt api-version limit monkey keyword author design signed_up max_tokens page_token pageToken \
            nextPageToken continuation-token %24skiptoken sort_key PartitionKey country_code passenger path %FF =";
        for name in plain.split_whitespace() {
            assert!(!looks_secret(&name_of(&format!("{name}=token"))), "{name}");
        }
    }
}
