//! Presents the records of a registry source as features, for commands that need no data directory.

use tochi_formats::feature::wkb::WkbBuilder;
use tochi_formats::{Feature, FeatureSource, Text, Value as Cell};
use tochi_model::{HAZARDS_COLUMN, Record, Value};

use super::{DetectedInput, RegistrySource};
use crate::parse::AddedCodes;

/// Returns one feature for each record in `inputs` that has a shape. The documents are parsed in
/// parallel when the features are read.
pub(super) fn open_records_as_features<S: RegistrySource + ?Sized>(
    parser: &'static S,
    inputs: Vec<DetectedInput>,
) -> FeatureSource<'static> {
    let source = parser.source();
    let origin = inputs.first().map_or_default(|first| first.unit_name.clone());
    let size_bytes = inputs.iter().map(|input| input.document.main_file().size()).sum();
    let mut features = FeatureSource::new(source.name(), origin, size_bytes, move |sink| {
        sink.assume_degrees();
        for input in &inputs {
            let document = input.document.clone();
            let diagnostics = sink.diagnostics.clone();
            sink.push_deferred(document.main_file().size(), move || {
                let result = parser.read(&document, None, &AddedCodes::default())?;
                diagnostics.lock().merge(result.diagnostics);
                let with_shapes = result.records.iter().filter(|record| record.shape().is_some());
                Ok(with_shapes.map(convert_to_feature).collect())
            })?;
        }
        Ok(())
    });
    features.credit = Some(source.terms().credit.into());
    features
}

/// Returns a feature with the shape of `record`, and its key and other field values as properties.
fn convert_to_feature(record: &Record) -> Feature {
    let mut properties = vec![(Text::const_new("record"), record.key.as_str().into())];
    let mut hazard_names = Vec::new();
    for fact in record.facts.iter().filter(|fact| fact.value.as_shape().is_none()) {
        if !fact.field.is_hazard() {
            properties.push((fact.field.name().into(), to_cell(&fact.value)));
            continue;
        }
        hazard_names.push(fact.field.name());
        properties.extend(fact.field.spec().derived_columns.iter().map(|column| {
            let cell = (column.compute)(&fact.value).as_ref().map_or_default(to_cell);
            (Text::const_new(column.name), cell)
        }));
    }
    if !hazard_names.is_empty() {
        let names = serde_json::Value::from(hazard_names);
        properties.push((Text::const_new(HAZARDS_COLUMN), names.into()));
    }
    Feature {
        geometry: record.shape().map_or_default(WkbBuilder::encode_shape),
        properties,
        ..Feature::default()
    }
}

fn to_cell(value: &Value) -> Cell {
    match *value {
        Value::Integer(number) => Cell::Int(number),
        Value::Float(number) => number.into(),
        // A code whose class has no name is shown as the code.
        _ => value.as_text().or_else(|| value.code()).into(),
    }
}
