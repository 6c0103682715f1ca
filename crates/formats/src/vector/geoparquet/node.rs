//! The tree of a column's lists, maps and structs, and the assembly of its values from leaf columns.

use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Repetition};
use parquet::schema::types::{Type as SchemaNode, TypePtr};

use super::arrow_schema::ArrowField;
use super::leaf::{LeafCursor, PhysicalValue};
use super::scalar::ScalarType;
use crate::feature::make_names_unique;
use crate::{Text, Value};

/// The maximum nesting depth of a column, which is within that of the JSON parser.
const MAX_DEPTH: usize = 64;

/// A column, or a part of a nested column.
pub(super) struct Node {
    /// The name, which is unique among its siblings.
    pub name: Text,
    pub kind: NodeKind,
    /// The indexes of the node's leaf columns in the file. The range is not empty.
    pub leaves: Range<usize>,
    /// The definition level from which the node is not null.
    definition_level: i16,
}

pub(super) enum NodeKind {
    Scalar(ScalarType),
    Struct(Vec<Node>),
    /// A list. The element of a map is a struct of a key and a value.
    List {
        element: Box<Node>,
        repetition_level: i16,
        is_map: bool,
    },
}

/// The position of a node in the schema.
#[derive(Clone, Copy, Default)]
struct Position {
    definition_level: i16,
    repetition_level: i16,
    depth: usize,
    first_leaf: usize,
}

impl Position {
    /// Returns the position of the element of a list at this position.
    fn enter_list(self) -> Self {
        Self {
            definition_level: self.definition_level + 1,
            repetition_level: self.repetition_level + 1,
            depth: self.depth + 1,
            ..self
        }
    }
}

fn is_repeated(field: &SchemaNode) -> bool {
    let info = field.get_basic_info();
    info.has_repetition() && info.repetition() == Repetition::REPEATED
}

/// Builds the top-level columns from `fields`. `get_arrow_field` returns a column's Arrow field by index.
pub(super) fn build_columns<'a>(
    fields: &[TypePtr],
    get_arrow_field: &dyn Fn(usize) -> Option<ArrowField<'a>>,
) -> Result<Vec<Node>, String> {
    build_members(fields, Position::default(), get_arrow_field)
}

fn build_members<'a>(
    fields: &[TypePtr],
    mut position: Position,
    get_arrow_field: &dyn Fn(usize) -> Option<ArrowField<'a>>,
) -> Result<Vec<Node>, String> {
    let names = make_names_unique(fields.iter().map(|field| field.name()));
    let mut members = Vec::with_capacity(fields.len());
    for (index, (field, name)) in fields.iter().zip(names).enumerate() {
        let member = build_field(field, position, get_arrow_field(index))?;
        position.first_leaf = member.leaves.end;
        members.push(Node { name, ..member });
    }
    Ok(members)
}

/// Builds the node of `field` with its repetition. A repeated field is a list of its type.
fn build_field(
    field: &SchemaNode,
    mut position: Position,
    arrow: Option<ArrowField<'_>>,
) -> Result<Node, String> {
    if is_repeated(field) {
        let arrow_element = arrow.and_then(|arrow| arrow.get_child(0));
        let element = build_type(field, position.enter_list(), arrow_element)?;
        return Ok(build_list(field, position, element, false));
    }
    position.definition_level += i16::from(field.is_optional());
    build_type(field, position, arrow)
}

/// Builds the node of `field` without its repetition, which `position` includes.
fn build_type(
    field: &SchemaNode,
    position: Position,
    arrow: Option<ArrowField<'_>>,
) -> Result<Node, String> {
    let name = field.name();
    let info = field.get_basic_info();
    let create_node = |kind, end_leaf| Node {
        name: name.into(),
        kind,
        leaves: position.first_leaf..end_leaf,
        definition_level: position.definition_level,
    };
    if position.depth > MAX_DEPTH {
        return Err(format!("the column {name} is nested more than {MAX_DEPTH} deep"));
    }
    if field.is_primitive() {
        let kind = NodeKind::Scalar(ScalarType::from_field(field, arrow));
        return Ok(create_node(kind, position.first_leaf + 1));
    }
    if matches!(info.logical_type_ref(), Some(LogicalType::Variant(_))) {
        return Err(format!(
            "the column {name} has the type VARIANT, which is not supported; cast it to JSON"
        ));
    }
    let get_arrow_child = |index: usize| arrow?.get_child(index);
    let is_map = matches!(info.converted_type(), ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE);
    if let [repeated] = field.get_fields()
        && is_repeated(repeated)
        && (is_map || info.converted_type() == ConvertedType::LIST)
    {
        let members = if repeated.is_group() { repeated.get_fields() } else { &[] };
        // The standard wraps each element in a repeated group. Old writers repeat the element itself.
        let is_legacy = repeated.name() == "array" || repeated.name() == format!("{name}_tuple");
        let element = match members {
            [element] if !is_legacy && !is_repeated(element) => {
                build_field(element, position.enter_list(), get_arrow_child(0))?
            }
            _ => build_type(repeated, position.enter_list(), get_arrow_child(0))?,
        };
        return Ok(build_list(field, position, element, is_map && members.len() == 2));
    }
    let member_position = Position { depth: position.depth + 1, ..position };
    let members = build_members(field.get_fields(), member_position, &get_arrow_child)?;
    let last_member = members.last().ok_or_else(|| format!("the struct {name} has no member"))?;
    let end_leaf = last_member.leaves.end;
    Ok(create_node(NodeKind::Struct(members), end_leaf))
}

fn build_list(field: &SchemaNode, position: Position, element: Node, is_map: bool) -> Node {
    let repetition_level = position.repetition_level + 1;
    Node {
        name: field.name().into(),
        leaves: element.leaves.clone(),
        kind: NodeKind::List { element: Box::new(element), repetition_level, is_map },
        definition_level: position.definition_level,
    }
}

impl Node {
    /// Returns the type of a leaf, or `None` for a list, a map or a struct.
    pub(super) fn scalar_type(&self) -> Option<ScalarType> {
        if let NodeKind::Scalar(scalar_type) = self.kind { Some(scalar_type) } else { None }
    }

    /// Returns whether the next value is null, and if so advances `cursors` past it.
    pub(super) fn skip_if_null(&self, cursors: &mut [LeafCursor<'_>]) -> bool {
        self.skip_if_below(self.definition_level, cursors)
    }

    fn skip_if_below(&self, definition_level: i16, cursors: &mut [LeafCursor<'_>]) -> bool {
        let is_below = cursors[self.leaves.start].definition_level() < definition_level;
        if is_below {
            cursors[self.leaves.clone()].iter_mut().for_each(LeafCursor::skip_level);
        }
        is_below
    }

    /// Reads the next value of a leaf, or `None` if it is null.
    pub(super) fn read_physical_value<'a>(
        &self,
        cursors: &mut [LeafCursor<'a>],
    ) -> Result<Option<PhysicalValue<'a>>, String> {
        if self.skip_if_null(cursors) {
            return Ok(None);
        }
        let value = cursors[self.leaves.start].read_value();
        value.map(Some).ok_or_else(|| "the column has fewer values than its levels declare".into())
    }

    /// Calls `read_element`, which must read one value of the given node, for each element of the next
    /// list. Returns the number of elements.
    pub(super) fn read_elements<'a>(
        &self,
        cursors: &mut [LeafCursor<'a>],
        mut read_element: impl FnMut(&Self, &mut [LeafCursor<'a>]) -> Result<(), String>,
    ) -> Result<usize, String> {
        let NodeKind::List { element, repetition_level, .. } = &self.kind else {
            return Err(format!("{} is not a list", self.name));
        };
        if self.skip_if_below(self.definition_level + 1, cursors) {
            return Ok(0);
        }
        let mut element_count = 0;
        loop {
            read_element(element, cursors)?;
            element_count += 1;
            if cursors[self.leaves.start].repetition_level() < *repetition_level {
                return Ok(element_count);
            }
        }
    }

    /// Reads the next value. A list, a map or a struct becomes JSON.
    pub(super) fn read_value(&self, cursors: &mut [LeafCursor<'_>]) -> Result<Value, String> {
        if let Some(scalar_type) = self.scalar_type() {
            let value = self.read_physical_value(cursors)?;
            return value.map_or(Ok(Value::Null), |value| scalar_type.convert_value(value));
        }
        if self.skip_if_null(cursors) {
            return Ok(Value::Null);
        }
        let mut json = Vec::new();
        self.write_json(cursors, &mut json)?;
        Ok(Value::Json(Text::from_utf8(json).map_err(|error| error.to_string())?))
    }

    /// Appends the next value to `json`.
    fn write_json(&self, cursors: &mut [LeafCursor<'_>], json: &mut Vec<u8>) -> Result<(), String> {
        let closing_bracket = match &self.kind {
            NodeKind::Scalar(_) => return append_json(&self.read_value(cursors)?, json),
            _ if self.skip_if_null(cursors) => return append_json(&Value::Null, json),
            NodeKind::Struct(members) => {
                json.push(b'{');
                for member in members {
                    member.write_json_member(&member.name, cursors, json)?;
                }
                b'}'
            }
            &NodeKind::List { is_map, .. } => {
                json.push(if is_map { b'{' } else { b'[' });
                self.read_elements(cursors, |element, cursors| match &element.kind {
                    NodeKind::Struct(entry) if is_map => {
                        let key = entry[0].read_value(cursors)?.to_string();
                        entry[1].write_json_member(&key, cursors, json)
                    }
                    _ => element.write_json(cursors, json).map(|()| json.push(b',')),
                })?;
                if is_map { b'}' } else { b']' }
            }
        };
        json.pop_if(|byte| *byte == b',');
        json.push(closing_bracket);
        Ok(())
    }

    /// Appends `key`, the next value and a comma to `json`.
    fn write_json_member(
        &self,
        key: &str,
        cursors: &mut [LeafCursor<'_>],
        json: &mut Vec<u8>,
    ) -> Result<(), String> {
        append_json(&key, json)?;
        json.push(b':');
        self.write_json(cursors, json)?;
        json.push(b',');
        Ok(())
    }
}

fn append_json(value: &impl serde::Serialize, json: &mut Vec<u8>) -> Result<(), String> {
    serde_json::to_writer(json, value).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use parquet::schema::parser::parse_message_type;

    use super::*;

    fn format_type(node: &Node) -> String {
        match &node.kind {
            NodeKind::Scalar(_) => format!("leaf{}", node.leaves.start),
            NodeKind::Struct(members) => {
                format!("({})", members.iter().map(format_type).collect::<Vec<_>>().join(" "))
            }
            NodeKind::List { element, .. } => format!("[{}]", format_type(element)),
        }
    }

    #[test]
    fn legacy_list_layouts_have_the_element_types_of_the_standard() {
        let schema = parse_message_type(
            "message schema {
                repeated int32 bare;
                optional group two_levels (LIST) { repeated int32 element; }
                optional group avro (LIST) { repeated group array { required int32 a; } }
                optional group nested (LIST) { repeated group array (LIST) { repeated int32 array; } }
                optional group hive (LIST) { repeated group bag { optional int32 array_element; } }
            }",
        );
        let columns = build_columns(schema.unwrap().get_fields(), &|_| None).unwrap();
        let actual: Vec<_> = columns.iter().map(format_type).collect();
        assert_eq!(actual, ["[leaf0]", "[leaf1]", "[(leaf2)]", "[[leaf3]]", "[leaf4]"]);
    }
}
