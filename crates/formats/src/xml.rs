//! A streaming XML reader that moves element by element. It never loads a DTD or external entity.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;
use quick_xml::events::attributes::Attributes;
use quick_xml::name::{QName, ResolveResult};
use quick_xml::{NsReader, XmlVersion};
use tochi_model::InputError;

use crate::io::limited_reader::LimitedReader;
use crate::{FileEntry, Result};

const TRUNCATED_ERROR: &str = "the file is truncated";
/// The limit on element nesting. CityGML reaches a depth of about 20.
const MAX_DEPTH: usize = 256;
/// The size limit of one tag or text node. HTML embedded in an XBRL filing reaches a few MiB.
const MAX_TEXT_MIB: usize = 64;

/// A cursor over the elements of an XML file.
pub struct XmlReader<'a> {
    entry: &'a FileEntry,
    reader: NsReader<BufReader<LimitedReader<Box<dyn Read + Send>>>>,
    buffer: Vec<u8>,
    /// The name and attributes of the element last entered.
    tag: String,
    /// The byte length of the qualified name at the start of `tag`.
    name_length: usize,
    /// The text last read.
    text: String,
    /// The number of bytes that were consumed without `reader`, whose position therefore lacks them.
    bypassed_bytes: u64,
    /// The number of open elements.
    depth: usize,
}

impl<'a> XmlReader<'a> {
    /// Opens `entry` and enters its root element.
    pub fn open(entry: &'a FileEntry) -> Result<Self> {
        let reset_delimiter = Some(b'<');
        let bytes = LimitedReader::new(
            entry.open_as_utf8()?,
            "a tag or text node",
            MAX_TEXT_MIB,
            reset_delimiter,
        );
        let mut reader = NsReader::from_reader(BufReader::with_capacity(
            crate::io::entry::READ_BUFFER_BYTES,
            bytes,
        ));
        reader.config_mut().expand_empty_elements = true;
        let mut xml = Self {
            entry,
            reader,
            buffer: Vec::new(),
            tag: String::new(),
            name_length: 0,
            text: String::new(),
            bypassed_bytes: 0,
            depth: 0,
        };
        if entry.has_gzip_magic()? {
            return Err(
                entry.error("the file is gzip-compressed, expected plain XML; decompress it first")
            );
        }
        if xml.enter_child()? { Ok(xml) } else { Err(entry.error("the file has no XML element")) }
    }

    /// Enters the next child of the current element. If there is none, leaves the current element
    /// and returns `false`.
    pub fn enter_child(&mut self) -> Result<bool> {
        self.reader.config_mut().trim_text_start = true;
        loop {
            self.buffer.clear();
            match self.reader.read_event_into(&mut self.buffer) {
                Ok(Event::Start(start)) => {
                    self.tag.clear();
                    self.tag.push_str(&start);
                    self.name_length = start.name().0.len();
                    return self.increment_depth().map(|()| true);
                }
                Ok(Event::End(_)) => {
                    self.depth -= 1;
                    return Ok(false);
                }
                Ok(Event::Eof) if self.depth == 0 => return Ok(false),
                Ok(Event::Eof) => return Err(self.error(TRUNCATED_ERROR)),
                Ok(_) => {}
                Err(error) => return Err(self.convert_error(&error)),
            }
        }
    }

    fn increment_depth(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.error(format!("elements are nested more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    /// Leaves the element just entered, skipping its content.
    pub fn skip_element(&mut self) -> Result<()> {
        self.reader.config_mut().trim_text_start = true;
        let name = QName(self.tag.get(..self.name_length).unwrap_or_default());
        self.depth -= 1;
        match self.reader.read_to_end_into(name, &mut self.buffer) {
            Ok(_) => Ok(()),
            Err(error) => Err(self.convert_error(&error)),
        }
    }

    /// Leaves elements, skipping the rest of their content, until `depth` of them are open. This is
    /// several times faster than [`Self::skip_element`], and checks only that the skipped tags balance.
    pub fn skip_to_depth(&mut self, depth: usize) -> Result<()> {
        while self.depth > depth {
            if self.enter_child()? {
                self.skip_element()?;
            }
            if self.depth > depth {
                self.bypass_buffered_siblings();
            }
        }
        Ok(())
    }

    /// Consumes the bytes before the end tag of the current element, if they are all buffered and have
    /// only start tags, end tags and text. The last event must be an end tag.
    fn bypass_buffered_siblings(&mut self) {
        let input = self.reader.get_mut();
        let bytes = input.buffer();
        let mut open_count = 0_usize;
        let mut length = 0;
        for index in memchr::memchr_iter(b'<', bytes) {
            match bytes.get(index + 1) {
                Some(b'/') if open_count == 0 => {
                    length = index;
                    break;
                }
                Some(b'/') => open_count -= 1,
                Some(b'!' | b'?') | None => return,
                Some(_) => open_count += 1,
            }
        }
        // An empty-element tag would have been counted as a start tag.
        if memchr::memmem::find(&bytes[..length], b"/>").is_none() {
            input.consume(length);
            self.bypassed_bytes += length as u64;
        }
    }

    /// Leaves the element just entered, and returns all the text within it, trimmed.
    pub fn read_text(&mut self) -> Result<String> {
        self.read_borrowed_text().map(String::from)
    }

    /// Works like [`Self::read_text`], without allocating.
    pub fn read_borrowed_text(&mut self) -> Result<&str> {
        self.reader.config_mut().trim_text_start = false;
        let parent_depth = self.depth - 1;
        self.text.clear();
        while self.depth > parent_depth {
            if self.text.len() > MAX_TEXT_MIB << 20 {
                return Err(
                    self.error(format!("a text node exceeds the limit of {MAX_TEXT_MIB} MiB"))
                );
            }
            self.buffer.clear();
            match self.reader.read_event_into(&mut self.buffer) {
                Ok(Event::Text(part)) => self.text.push_str(&part),
                Ok(Event::CData(part)) => self.text.push_str(&part),
                Ok(Event::GeneralRef(name)) => {
                    match (name.resolve_char_ref(), resolve_xml_entity(&name)) {
                        (Ok(Some(character)), _) => self.text.push(character),
                        (_, Some(predefined)) => self.text.push_str(predefined),
                        _ => {
                            let cause = format!("the entity &{}; is not predefined in XML", &*name);
                            return Err(self.error(cause));
                        }
                    }
                }
                Ok(Event::Start(_)) => self.increment_depth()?,
                Ok(Event::End(_)) => self.depth -= 1,
                Ok(Event::Eof) => return Err(self.error(TRUNCATED_ERROR)),
                Ok(_) => {}
                Err(error) => return Err(self.convert_error(&error)),
            }
        }
        Ok(self.text.trim())
    }

    /// Enters the next element named `name` at any depth below the element that is open at
    /// `depth`. If there is none, leaves that element and returns `false`.
    pub fn find_descendant(&mut self, depth: usize, name: &str) -> Result<bool> {
        while self.depth >= depth {
            if self.enter_child()? && self.name() == name {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Checks that no element follows the root element. The caller must have read to the root's end tag.
    pub fn finish(mut self) -> Result<()> {
        if self.enter_child()? {
            Err(self.error("a second root element follows the first"))
        } else {
            Ok(())
        }
    }

    /// Returns the number of open elements.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Returns the local name of the element last entered.
    pub fn name(&self) -> &str {
        self.qualified_name().local_name().into_inner()
    }

    /// Returns the namespace URI of the element just entered, or `""` if it has none.
    pub fn namespace(&self) -> &str {
        match self.reader.resolver().resolve_element(self.qualified_name()).0 {
            ResolveResult::Bound(namespace) => namespace.into_inner(),
            _ => "",
        }
    }

    /// Returns the values of the attributes with these local `names` on the element last entered.
    pub fn get_attributes<const N: usize>(&self, names: [&str; N]) -> Result<[Option<String>; N]> {
        let mut values = [const { None }; N];
        for attribute in Attributes::new(&self.tag, self.name_length).with_checks(false) {
            let attribute = attribute.map_err(|error| self.error(error))?;
            let name = attribute.key.local_name().into_inner();
            if let Some(index) = names.iter().position(|&requested| requested == name) {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0);
                values[index] = Some(value.map_err(|error| self.error(error))?.into_owned());
            }
        }
        Ok(values)
    }

    /// Returns the value of the attribute with this local `name` on the element last entered.
    pub fn find_attribute(&self, name: &str) -> Result<Option<Cow<'_, str>>> {
        for attribute in Attributes::new(&self.tag, self.name_length).with_checks(false) {
            let attribute = attribute.map_err(|error| self.error(error))?;
            if attribute.key.local_name().into_inner() == name {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0);
                return value.map(Some).map_err(|error| self.error(error));
            }
        }
        Ok(None)
    }

    /// Returns an attribute that is an ID or a reference to one, or an empty string if it is absent.
    pub fn get_id_attribute(&self, name: &str) -> Result<crate::Text> {
        Ok(self.find_attribute(name)?.map_or_default(crate::Text::new))
    }

    /// Creates an error that names the file and the current line.
    pub fn error(&self, cause: impl Display) -> InputError {
        let line = self.entry.find_line_number(self.reader.buffer_position() + self.bypassed_bytes);
        self.entry.error(cause).with_location(format_args!("line {line}"))
    }

    fn qualified_name(&self) -> QName<'_> {
        QName(self.tag.get(..self.name_length).unwrap_or_default())
    }

    fn convert_error(&self, error: &quick_xml::Error) -> InputError {
        use quick_xml::errors::{Error, IllFormedError};
        match error {
            Error::Io(error) => self.entry.text_error(error),
            Error::Encoding(_) => self.entry.find_utf8_error(),
            Error::IllFormed(IllFormedError::MissingEndTag(_)) => self.error(TRUNCATED_ERROR),
            Error::Syntax(error) => self.error(format!("{TRUNCATED_ERROR} or damaged: {error}")),
            other => self.error(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_to_a_depth_stops_at_the_right_element_and_line() {
        let long_content = "<c>1</c>".repeat(crate::io::entry::READ_BUFFER_BYTES / 4);
        for content in
            ["<c><d>1</d></c>", "<c/>", "<!-- </a> -->", "<![CDATA[<c>]]>", &long_content]
        {
            let text = format!("<r><p><a><b/>\n{content}\n</a>\n<next/></p><last></last></r>");
            let entry = FileEntry::from_bytes("a.xml", text.as_bytes());
            let mut xml = XmlReader::open(&entry).unwrap();
            assert!(xml.find_descendant(1, "a").unwrap());
            xml.skip_to_depth(2).unwrap();
            assert!(xml.enter_child().unwrap());
            assert_eq!(xml.name(), "next");
            assert!(xml.error("cause").to_string().contains("line 4"));
        }
    }
}
