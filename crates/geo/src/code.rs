//! Digit parsing and the error type that mesh codes and area codes share.

/// The error for text that is not a valid code of the expected kind.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseCodeError {
    text: String,
    expected: &'static str,
}

impl ParseCodeError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// Returns the digit values of `text`, or `None` unless it is exactly `N` ASCII digits.
pub(crate) fn parse_digits<const N: usize>(text: &[u8]) -> Option<[u16; N]> {
    let digits = <[u8; N]>::try_from(text).ok()?.map(|byte| byte.wrapping_sub(b'0'));
    // No short circuit, so that the check has no branches: grid files have millions of codes.
    let is_valid = digits.iter().fold(true, |is_valid, &digit| is_valid & (digit < 10));
    is_valid.then(|| digits.map(u16::from))
}
