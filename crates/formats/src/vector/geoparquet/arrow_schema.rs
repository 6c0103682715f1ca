//! Reads the Arrow schema that Arrow's writers store in a Parquet file. It has the extension types and
//! the durations, for which Parquet has no annotation.
//!
//! The schema is a FlatBuffers message. The slot numbers are those of Arrow's `Message.fbs` and `Schema.fbs`.

/// The key of the file metadata whose value is the schema in Base64.
pub(super) const METADATA_KEY: &str = "ARROW:schema";

/// A FlatBuffers table. Each accessor returns `None` for a slot that is absent or out of bounds.
#[derive(Clone, Copy)]
struct Table<'a> {
    buffer: &'a [u8],
    position: usize,
}

fn read_array<const N: usize>(buffer: &[u8], position: usize) -> Option<[u8; N]> {
    buffer.get(position..)?.first_chunk().copied()
}

fn read_u32(buffer: &[u8], position: usize) -> Option<usize> {
    Some(u32::from_le_bytes(read_array(buffer, position)?) as usize)
}

impl<'a> Table<'a> {
    /// Follows the offset at `position`.
    fn follow_offset(buffer: &'a [u8], position: usize) -> Option<Self> {
        Some(Self { buffer, position: position + read_u32(buffer, position)? })
    }

    /// Returns the position of the value in `slot`, from the table's vtable.
    fn find_slot(self, slot: usize) -> Option<usize> {
        let vtable_distance = i32::from_le_bytes(read_array(self.buffer, self.position)?);
        let vtable = self.position.checked_add_signed(-(vtable_distance as isize))?;
        let read_entry = |offset: usize| {
            Some(usize::from(u16::from_le_bytes(read_array(self.buffer, vtable + offset)?)))
        };
        // The vtable starts with its own size and the size of the table.
        let entry_offset = 4 + 2 * slot;
        let vtable_bytes = read_entry(0)?;
        let offset = read_entry(entry_offset)?;
        (entry_offset < vtable_bytes && offset != 0).then_some(self.position + offset)
    }

    /// Returns the least significant byte of the number in `slot`.
    fn get_byte(self, slot: usize) -> Option<u8> {
        self.buffer.get(self.find_slot(slot)?).copied()
    }

    fn get_table(self, slot: usize) -> Option<Self> {
        Self::follow_offset(self.buffer, self.find_slot(slot)?)
    }

    /// Returns the position of the first element and the length of the vector or string in `slot`.
    fn get_vector(self, slot: usize) -> Option<(usize, usize)> {
        let position = self.get_table(slot)?.position;
        Some((position + 4, read_u32(self.buffer, position)?))
    }

    fn get_text(self, slot: usize) -> Option<&'a str> {
        let (start, length) = self.get_vector(slot)?;
        str::from_utf8(self.buffer.get(start..start + length)?).ok()
    }

    /// Returns the table at `index` of the vector in `slot`.
    fn get_element(self, slot: usize, index: usize) -> Option<Self> {
        let (start, _length) = self.get_vector(slot).filter(|&(_, length)| index < length)?;
        Self::follow_offset(self.buffer, start + 4 * index)
    }
}

/// A field of an Arrow schema.
#[derive(Clone, Copy)]
pub(super) struct ArrowField<'a>(Table<'a>);

impl<'a> ArrowField<'a> {
    /// Returns the top-level field at `index` of the serialized schema `message`.
    pub(super) fn from_schema(message: &'a [u8], index: usize) -> Option<Self> {
        const HEADER_SLOT: usize = 2;
        const FIELDS_SLOT: usize = 1;
        // A continuation marker, which old writers omit, precedes the length of the message.
        let buffer = message.strip_prefix(&[0xff; 4]).unwrap_or(message).get(4..)?;
        let schema = Table::follow_offset(buffer, 0)?.get_table(HEADER_SLOT)?;
        schema.get_element(FIELDS_SLOT, index).map(Self)
    }

    pub(super) fn name(self) -> Option<&'a str> {
        const NAME_SLOT: usize = 0;
        self.0.get_text(NAME_SLOT)
    }

    /// Returns a member of a struct, or for `index` 0 the element of a list or the entry of a map.
    pub(super) fn get_child(self, index: usize) -> Option<Self> {
        const CHILDREN_SLOT: usize = 5;
        self.0.get_element(CHILDREN_SLOT, index).map(Self)
    }

    /// Returns the name of the extension type, such as `geoarrow.wkb`.
    pub(super) fn get_extension_name(self) -> Option<&'a str> {
        self.get_metadata("ARROW:extension:name")
    }

    pub(super) fn get_extension_metadata(self) -> Option<&'a str> {
        self.get_metadata("ARROW:extension:metadata")
    }

    /// Returns the nanoseconds in one unit of a duration, or `None` if the field has another type.
    pub(super) fn get_duration_unit_ns(self) -> Option<i64> {
        const DURATION_TYPE: u8 = 18;
        const UNIT_SLOT: usize = 0;
        const MILLISECOND_UNIT: u8 = 1;
        let unit = self.get_type(DURATION_TYPE)?.get_byte(UNIT_SLOT).unwrap_or(MILLISECOND_UNIT);
        [1_000_000_000, 1_000_000, 1_000, 1].get(usize::from(unit)).copied()
    }

    /// Returns whether the field is a timestamp with a time zone.
    pub(super) fn has_time_zone(self) -> bool {
        const TIMESTAMP_TYPE: u8 = 10;
        const TIME_ZONE_SLOT: usize = 1;
        let zone = self.get_type(TIMESTAMP_TYPE).and_then(|table| table.get_text(TIME_ZONE_SLOT));
        zone.is_some_and(|zone| !zone.is_empty())
    }

    /// Returns the parameters of the field's type if it is the member `type_id` of the union `Type`.
    fn get_type(self, type_id: u8) -> Option<Table<'a>> {
        const TYPE_ID_SLOT: usize = 2;
        const TYPE_SLOT: usize = 3;
        self.0.get_table(TYPE_SLOT).filter(|_| self.0.get_byte(TYPE_ID_SLOT) == Some(type_id))
    }

    fn get_metadata(self, key: &str) -> Option<&'a str> {
        const METADATA_SLOT: usize = 6;
        const KEY_SLOT: usize = 0;
        const VALUE_SLOT: usize = 1;
        let mut pairs = (0..usize::MAX).map_while(|index| self.0.get_element(METADATA_SLOT, index));
        pairs.find(|pair| pair.get_text(KEY_SLOT) == Some(key))?.get_text(VALUE_SLOT)
    }
}
