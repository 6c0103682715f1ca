//! Fills the templates of a built-in recipe, such as `{passengers:thousands} a day`, with the properties
//! of a feature.

use tochi_formats::{Feature, Value};
use tochi_model::Lang;
use tochi_model::layer::{Bilingual, Placement};

/// The name of the placeholder for the label of a feature's class.
const LABEL: &str = "label";

/// The values that templates can refer to.
#[derive(Clone, Copy)]
pub(super) struct TemplateValues<'a> {
    pub placement: &'a Placement,
    pub feature: &'a Feature,
    pub label: Option<&'a str>,
    pub lang: Lang,
}

impl TemplateValues<'_> {
    /// Fills the first of `templates` whose properties the feature has.
    pub(super) fn fill_first(self, templates: &[Bilingual]) -> Option<String> {
        templates.iter().find_map(|template| self.fill(template))
    }

    /// Fills `template`, or returns `None` if the feature lacks one of its properties.
    pub(super) fn fill(self, template: &Bilingual) -> Option<String> {
        let mut parts = self.lang.select(template.each_ref()).split('{');
        let mut text = String::from(parts.next()?);
        for part in parts {
            let (placeholder, literal) = part.split_once('}')?;
            text += &match placeholder.split_once(':') {
                Some((name, format)) => format_number(self.feature.get_number(name)?, format)?,
                None if placeholder == LABEL => self.label?.into(),
                None => self.format_property(placeholder)?,
            };
            text += literal;
        }
        Some(text)
    }

    /// Returns the property `name` as text, with the recipe's label for each of its codes if it has any.
    pub(super) fn format_property(self, name: &str) -> Option<String> {
        let value = self.feature.get(name).filter(|value| **value != Value::Null)?;
        let text = Some(value.to_string()).filter(|text| !text.is_empty())?;
        let Some(labels_ja) = self.placement.value_labels_ja.get(name) else { return Some(text) };
        let labels = text.split(',').map(str::trim).map(|code| match labels_ja.get(code) {
            Some(label) if self.lang == Lang::Ja => label.clone(),
            _ => code.replace('_', " "),
        });
        Some(labels.collect::<Vec<_>>().join(self.lang.pick(", ", "、")))
    }
}

/// Formats `number`, or returns `None` if `format` is unknown.
fn format_number(number: f64, format: &str) -> Option<String> {
    Some(match format {
        "thousands" => Lang::format_thousands(number.round() as i64),
        // Rounding must not make an event look impossible or certain.
        "percent" if number < 0.0005 => "<0.1%".into(),
        "percent" if number >= 0.9995 => ">99.9%".into(),
        "percent" => format!("{:.1}%", number * 100.0),
        _ if let Some(decimals) = format.strip_prefix("+.") => {
            format!("{number:+.0$}", decimals.parse::<usize>().ok()?)
        }
        _ => format!("{number:.0$}", format.strip_prefix('.')?.parse::<usize>().ok()?),
    })
}

#[cfg(test)]
mod tests {
    use tochi_model::layer::BUILT_IN_LAYERS;

    use super::*;

    #[test]
    fn numbers_are_formatted_and_an_unknown_format_is_rejected() {
        for (number, format, expected) in [
            (12_345.6, "thousands", Some("12,346")),
            (0.123, "percent", Some("12.3%")),
            (0.000_261, "percent", Some("<0.1%")),
            (0.9997, "percent", Some(">99.9%")),
            (1.2345, ".2", Some("1.23")),
            (9.84, "+.1", Some("+9.8")),
            (1.0, "metres", None),
        ] {
            assert_eq!(format_number(number, format).as_deref(), expected, "{number} {format}");
        }
    }

    #[test]
    fn each_built_in_template_can_be_filled_from_the_fields_of_its_recipe() {
        for layer in BUILT_IN_LAYERS.iter() {
            let names = layer.recipe_text.split("{ name = \"").skip(1);
            let names = names.filter_map(|rest| rest.split('"').next());
            let properties = names.map(|name| (name.into(), Value::Int(1))).collect();
            let feature = Feature { properties, ..Feature::default() };
            let placement = &layer.placement;
            let templates =
                [&placement.headline, &placement.details, &placement.nearest.member_details];
            for template in templates.into_iter().flatten() {
                for lang in [Lang::En, Lang::Ja] {
                    let values =
                        TemplateValues { placement, feature: &feature, label: Some("A"), lang };
                    assert!(values.fill(template).is_some(), "{}: {template:?}", layer.name);
                }
            }
        }
    }
}
