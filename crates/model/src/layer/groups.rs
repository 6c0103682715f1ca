//! Named groups of built-in layers, such as `hazards`, which `gather --source` accepts.
//!
//! A group consists of the layers whose `[built_in]` table has its name as `group`.

use super::{BUILT_IN_LAYERS, BuiltInLayer};

/// A name for several built-in layers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LayerGroup {
    pub name: &'static str,
    /// The layers of the group, in the order of [`BUILT_IN_LAYERS`].
    pub layer_names: Vec<&'static str>,
}

impl LayerGroup {
    /// Returns all groups, in the order of their first layers.
    pub fn list_all() -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        for layer in BUILT_IN_LAYERS.iter() {
            let Some(name) = layer.placement.group.as_deref() else { continue };
            match groups.iter_mut().find(|group| group.name == name) {
                Some(group) => group.layer_names.push(layer.name),
                None => groups.push(Self { name, layer_names: vec![layer.name] }),
            }
        }
        groups
    }

    /// Returns the group called `name`, ignoring ASCII case and surrounding whitespace.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::list_all().into_iter().find(|group| group.name.eq_ignore_ascii_case(name.trim()))
    }
}

/// Returns the shortest command that loads `layer_names` for `area`.
///
/// A group replaces its layers if that is shorter and at least half of them are in `layer_names`, so
/// that the command downloads little else. A group whose name is in `user_layer_names` is not used,
/// since `--source` would select the user's layer. A layer that a group would skip for its terms is
/// always named.
///
/// ```
/// use tochi_model::layer::format_gather_command;
///
/// let command = format_gather_command("10207", &["flood", "zoning", "area-division"], &[]);
/// assert_eq!(command, "tochi gather 10207 --source flood,planning");
/// ```
pub fn format_gather_command(
    area: &str,
    layer_names: &[&str],
    user_layer_names: &[&str],
) -> String {
    let mut groups = LayerGroup::list_all();
    groups.retain_mut(|group| {
        group.layer_names.retain(|name| {
            BuiltInLayer::from_name(name)
                .is_none_or(|layer| !layer.placement.skips_restricted_files)
        });
        let mut requested = group.layer_names.clone();
        requested.retain(|name| layer_names.contains(name));
        requested.len() > 1
            && 2 * requested.len() >= group.layer_names.len()
            && group.name.len() < requested.join(",").len()
            && !user_layer_names.contains(&group.name)
    });
    let mut sources = Vec::new();
    for &layer_name in layer_names {
        let group = groups.iter().find(|group| group.layer_names.contains(&layer_name));
        let source = group.map_or(layer_name, |group| group.name);
        if !sources.contains(&source) {
            sources.push(source);
        }
    }
    format!("tochi gather {area} --source {}", sources.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;
    use crate::layer::BUILDINGS;

    #[test]
    fn each_group_has_several_layers_and_a_name_of_its_own() {
        let groups = LayerGroup::list_all();
        let names: Vec<_> = groups.iter().map(|group| group.name).collect();
        assert_eq!(names.len(), 5, "{names:?}");
        for LayerGroup { name, layer_names } in groups {
            assert!(layer_names.len() > 1, "{name}");
            assert!(BuiltInLayer::from_name(name).is_none(), "{name}");
            assert!(Source::from_name(name).is_none(), "{name}");
            assert!(![BUILDINGS, "all"].contains(&name));
        }
    }

    #[test]
    fn a_group_replaces_at_least_half_of_its_layers() {
        let format_command = |layer_names: &[&str]| format_gather_command("11", layer_names, &[]);
        let floods = ["flood", "inland-flood", "storm-surge", "tsunami"];
        assert_eq!(format_command(&floods), "tochi gather 11 --source hazards");
        assert_eq!(format_command(&floods[..2]), "tochi gather 11 --source flood,inland-flood");
        assert_eq!(format_command(&["area-division"]), "tochi gather 11 --source area-division");
    }

    #[test]
    fn a_layer_with_restricted_terms_is_named_beside_its_group() {
        let hazards = LayerGroup::from_name(" Hazards").unwrap().layer_names;
        assert_eq!(
            format_gather_command("11", &hazards, &[]),
            "tochi gather 11 --source hazards,earthquake,disaster-zones"
        );
    }

    #[test]
    fn a_group_with_the_name_of_a_user_layer_is_not_used() {
        assert_eq!(
            format_gather_command("11", &["zoning", "area-division"], &["planning"]),
            "tochi gather 11 --source zoning,area-division"
        );
    }
}
