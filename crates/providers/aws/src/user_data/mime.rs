//! The parts of multipart user data. The user's are passed on as they are written.

use mail_parser::{MessageParser, MimeHeaders};

use super::settings::UserDataError;

pub const NODE_CONFIG: &str = "application/node.eks.aws";
pub const SCRIPT: &str = r#"text/x-shellscript; charset="us-ascii""#;

/// Its headers, an empty line and its body.
#[derive(Clone, Debug, PartialEq)]
pub struct Part(pub String);

impl Part {
    pub fn new(content_type: &str, body: &str) -> Self {
        Self(format!("Content-Type: {content_type}\n\n{body}"))
    }

    /// The media type, and the decoded body.
    pub fn contents(&self) -> Option<(String, String)> {
        let message = MessageParser::default().parse(self.0.as_bytes())?;
        let kind = message.content_type()?;
        let body = String::from_utf8_lossy(message.root_part().contents()).into_owned();
        Some((format!("{}/{}", kind.ctype(), kind.subtype()?), body))
    }
}

pub fn is_mime(text: &str) -> bool {
    let start = text.trim_start().chars().take(13).collect::<String>().to_lowercase();
    ["mime-version:", "content-type:"].contains(&start.as_str())
}

pub fn split(text: &str) -> Result<Vec<Part>, UserDataError> {
    let text = text.trim_start();
    let headers = MessageParser::default().parse_headers(text.as_bytes());
    let kind = headers.as_ref().and_then(|message| message.content_type()).ok_or(UserDataError::NoContentType)?;
    if kind.ctype() != "multipart" {
        return Ok(vec![Part(text.into())]);
    }
    let delimiter = format!("--{}", kind.attribute("boundary").ok_or(UserDataError::NoBoundary)?);
    let mut parts: Vec<String> = Vec::new();
    for line in text.split_inclusive('\n') {
        match (line.trim_end().strip_prefix(&delimiter), parts.last_mut()) {
            (Some("--"), _) => break,
            (Some(""), _) => parts.push(String::new()),
            (_, Some(part)) => part.push_str(line),
            (_, None) => {}
        }
    }
    if parts.is_empty() {
        return Err(UserDataError::NoPart(delimiter));
    }
    // The line break before a delimiter belongs to the delimiter.
    let written = parts.iter().filter(|part| !part.trim().is_empty());
    Ok(written.map(|part| Part(part.strip_suffix('\n').unwrap_or(part).into())).collect())
}

pub fn join(parts: &[Part]) -> String {
    let mut boundary = String::from("//");
    while parts.iter().any(|part| part.0.contains(&format!("--{boundary}"))) {
        boundary.push('/');
    }
    let body: String = parts.iter().map(|part| format!("--{boundary}\n{}\n", part.0)).collect();
    format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n{body}--{boundary}--\n")
}
