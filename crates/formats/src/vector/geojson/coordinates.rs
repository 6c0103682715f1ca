//! Converts the text of a `coordinates` array directly to WKB. Coordinates are most of a file, so
//! this bypasses `serde_json`, which has already validated the syntax.

use crate::feature::wkb::{GeometryKind, WkbBuilder};

struct Parser<'a> {
    /// The text that has not been parsed yet.
    text: &'a [u8],
    wkb: &'a mut WkbBuilder,
    /// Whether any position so far has a Z coordinate.
    has_z: bool,
}

/// Appends the geometry in `text` to `wkb`. Returns whether any position has a Z coordinate, or
/// `None` if the nesting is wrong for `kind`.
pub(crate) fn append_coordinates(
    kind: GeometryKind,
    text: &[u8],
    wkb: &mut WkbBuilder,
) -> Option<bool> {
    let mut parser = Parser { text, wkb, has_z: false };
    if kind == GeometryKind::Point && parser.consume(b'[') && parser.consume(b']') {
        // WKB encodes an empty point with NaN coordinates.
        parser.wkb.write_header(kind);
        parser.wkb.write_position([f64::NAN; 3]);
    } else {
        parser.text = text;
        parser.parse_geometry(kind)?;
    }
    Some(parser.has_z)
}

impl Parser<'_> {
    fn parse_geometry(&mut self, kind: GeometryKind) -> Option<()> {
        self.wkb.write_header(kind);
        match kind {
            GeometryKind::Point => self.parse_position(),
            GeometryKind::LineString => self.parse_list(Self::parse_position),
            GeometryKind::Polygon => {
                self.parse_list(|parser| parser.parse_list(Self::parse_position))
            }
            _ => self.parse_list(|parser| parser.parse_geometry(kind.member_kind()?)),
        }
    }

    #[inline]
    fn parse_list(&mut self, mut parse_item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.require(b'[')?;
        // The count is unknown until the list ends, so write a placeholder.
        let count_offset = self.wkb.bytes.len();
        let mut count = 0u32;
        self.wkb.write_count(0);
        while !self.consume(b']') {
            parse_item(self)?;
            count += 1;
            self.consume(b',');
        }
        self.wkb.bytes[count_offset..count_offset + 4].copy_from_slice(&count.to_le_bytes());
        Some(())
    }

    #[inline]
    fn parse_position(&mut self) -> Option<()> {
        self.require(b'[')?;
        let x = self.parse_number()?;
        self.require(b',')?;
        let mut position = [x, self.parse_number()?, 0.0];
        if self.consume(b',') {
            // A height that is null or NaN is the same as none.
            let z = self.parse_number()?;
            if !z.is_nan() {
                position[2] = z;
                self.has_z = true;
            }
            // Discard any further numbers, such as a measure.
            while self.consume(b',') {
                self.parse_number()?;
            }
        }
        self.wkb.write_position(position);
        self.require(b']')
    }

    #[inline]
    fn parse_number(&mut self) -> Option<f64> {
        self.text = self.text.trim_ascii_start();
        let Ok((number, length)) = fast_float2::parse_partial(self.text) else {
            // Writers that cannot write NaN write null. An empty point has it as both coordinates.
            self.text = self.text.strip_prefix(b"null")?;
            return Some(f64::NAN);
        };
        self.text = &self.text[length..];
        Some(number)
    }

    /// Consumes `byte`, or returns `None` if it is not next.
    #[inline]
    fn require(&mut self, byte: u8) -> Option<()> {
        self.consume(byte).then_some(())
    }

    /// Consumes whitespace, and then `byte` if it is next. Returns whether it was.
    #[inline]
    fn consume(&mut self, byte: u8) -> bool {
        self.text = self.text.trim_ascii_start();
        let Some(rest) = self.text.strip_prefix(&[byte]) else { return false };
        self.text = rest;
        true
    }
}
