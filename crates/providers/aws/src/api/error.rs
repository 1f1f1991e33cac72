//! Why a call failed.

use serde_json::Value;
use tonnage_provider::groups;

use super::action::Action;
use super::wire::{Fields, parse_xml};

const THROTTLING: [&str; 7] = [
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "RequestThrottled",
    "RequestThrottledException",
    "TooManyRequestsException",
];
const LONGEST_MESSAGE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Throttled,
    Denied,
    Invalid,
    /// This process held the call back.
    Unsent,
    /// It may have had its effect.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}: {code}{}{message}", action.permission(), if code.is_empty() || message.is_empty() { "" } else { ": " })]
pub struct ApiError {
    pub action: Action,
    pub kind: ErrorKind,
    pub code: String,
    pub message: String,
}

impl ApiError {
    pub fn new(action: Action, kind: ErrorKind, message: impl ToString) -> Self {
        Self { action, kind, code: String::new(), message: message.to_string() }
    }

    /// `typed` is the `x-amzn-ErrorType` header.
    pub fn of_reply(action: Action, status: u16, typed: Option<&str>, body: &[u8]) -> Self {
        let body = serde_json::from_slice(body).or_else(|_| parse_xml(body)).unwrap_or(Value::Null);
        let error = [&body["Errors"]["Error"], &body["Error"]].into_iter().find(|it| it.is_object()).unwrap_or(&body);
        let first =
            |fields: &[&str]| fields.iter().find_map(|field| error.given(field)).unwrap_or_default().to_string();
        let code = typed.map_or_else(|| first(&["Code", "__type", "code"]), String::from);
        let code = code.split(':').next().and_then(|code| code.rsplit('#').next()).unwrap_or_default();
        let code = if code.is_empty() { format!("HTTP {status}") } else { code.into() };
        Self::of_code(action, status, &code, &first(&["Message", "message"]))
    }

    pub fn of_code(action: Action, status: u16, code: &str, message: &str) -> Self {
        let kind = match status {
            _ if status == 429 || THROTTLING.contains(&code) => ErrorKind::Throttled,
            401 | 403 => ErrorKind::Denied,
            _ if code.starts_with("AccessDenied") || code == "UnauthorizedOperation" => ErrorKind::Denied,
            400..500 => ErrorKind::Invalid,
            _ => ErrorKind::Unknown,
        };
        // These quote the signed headers, and so the session token.
        let message = if code.contains("Signature") { "the request's signature was refused" } else { message };
        let message = message.split(" Encoded authorization failure message").next().unwrap_or_default();
        Self { action, kind, code: code.into(), message: message.chars().take(LONGEST_MESSAGE).collect() }
    }

    /// Whether the thing that the call names does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code.contains("NotFound") || self.code == "NoSuchEntity"
    }

    /// Whether AWS has said no, and would again.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, ErrorKind::Denied | ErrorKind::Invalid)
    }
}

/// Success also if the call fails in this way.
pub fn unless<T: Default>(result: Result<T, ApiError>, is_harmless: impl Fn(&ApiError) -> bool) -> Result<T, ApiError> {
    result.or_else(|error| if is_harmless(&error) { Ok(T::default()) } else { Err(error) })
}

impl From<ApiError> for tonnage_provider::Error {
    fn from(error: ApiError) -> Self {
        let message = error.to_string();
        match error.kind {
            ErrorKind::Throttled => Self::Throttled(message),
            ErrorKind::Denied => Self::Denied(message),
            ErrorKind::Invalid => Self::Invalid(message),
            ErrorKind::Unsent | ErrorKind::Unknown => Self::Failed(message),
        }
    }
}

impl From<ApiError> for groups::Error {
    fn from(error: ApiError) -> Self {
        let is_busy = ["ScalingActivityInProgress", "ResourceContention"].contains(&error.code.as_str());
        match error.kind {
            _ if is_busy => Self::Later(std::time::Duration::from_secs(10), error.to_string()),
            ErrorKind::Throttled | ErrorKind::Unsent => {
                Self::Later(std::time::Duration::from_secs(5), error.to_string())
            }
            ErrorKind::Denied | ErrorKind::Invalid => {
                Self::refused(&error.code, format!("{}: {}", error.action.permission(), error.message))
            }
            ErrorKind::Unknown => Self::Unknown(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_protocol_gives_its_code_and_no_signed_header() {
        let of = |status, typed, body: &str| ApiError::of_reply(Action::GetParameter, status, typed, body.as_bytes());
        let ec2 = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";
        assert_eq!(of(503, None, ec2).kind, ErrorKind::Throttled);
        assert_eq!(of(400, None, r#"{"__type":"com.amazon#ParameterNotFound"}"#).code, "ParameterNotFound");
        assert_eq!(of(400, Some("AccessDeniedException:http://a/"), "{}").kind, ErrorKind::Denied);
        assert_eq!(of(502, None, "<html>").to_string(), "ssm:GetParameter: HTTP 502");
        let iam = "<R><Error><Code>SignatureDoesNotMatch</Code><Message>x-amz-security-token:abc</Message></Error></R>";
        assert!(!of(403, None, iam).to_string().contains("abc"));
    }
}
