//! Parses and validates a [`Recipe`], and reports an error with the line that causes it.

mod error;
mod fields;
mod file_names;

use tochi_geo::{AreaList, Crs};
use tochi_model::layer::{BUILDINGS, BuiltInLayer, KIND};
use tochi_model::{InputError, Source};

pub(super) use self::error::{ValidationResult, require, require_field};
use self::error::{build_line_error, require_parsable, require_table};
use super::{CLASS_TABLE, CodeTable, DatasetLayout, FeatureLayout, FieldType, FileLayout, Recipe};

const MAX_ZOOM: u8 = 18;

impl Recipe {
    /// Parses and validates the TOML `text`. Errors refer to it as `file`.
    pub fn parse(text: &str, file: &str) -> Result<Self, InputError> {
        let parsed = toml::from_str(text).map_err(|error| {
            build_line_error(
                text,
                error.span().unwrap_or_default().start,
                file,
                error.message().trim(),
            )
        })?;
        let recipe = Self { text: text.into(), ..parsed };
        recipe.validate().map_err(|error| error.into_input_error(text, file))?;
        Ok(recipe.expand_shorthands())
    }

    /// Moves `dataset`, `names` and the class codes to the lists and tables that they abbreviate.
    fn expand_shorthands(mut self) -> Self {
        if let Some(dataset) = self.dataset.take() {
            self.downloads.insert(
                0,
                DatasetLayout {
                    dataset,
                    names: self.names.clone(),
                    other_names: Vec::new(),
                    fallback: false,
                    has_others: false,
                    may_lack_layer: false,
                },
            );
        }
        if !self.names.is_empty() || self.files.is_empty() {
            self.files.insert(
                0,
                FileLayout { names: std::mem::take(&mut self.names), ..FileLayout::default() },
            );
        }
        if let Some(FeatureLayout { class: Some(class), tables, .. }) = &mut self.features
            && !class.codes.is_empty()
        {
            tables.insert(
                CLASS_TABLE.into(),
                CodeTable { codes: std::mem::take(&mut class.codes), ..CodeTable::default() },
            );
        }
        self
    }

    fn validate(&self) -> ValidationResult {
        // The name becomes part of URLs and object keys.
        let is_url_safe = self.name.starts_with(|first: char| first.is_ascii_lowercase())
            && self
                .name
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
        require(
            is_url_safe && self.name.len() <= 64,
            "name",
            "a name is a lowercase letter, and then up to 63 of a-z, 0-9, - and _",
        )?;
        require(
            self.zooms[0] <= self.zooms[1] && self.zooms[1] <= MAX_ZOOM,
            "zooms",
            format!("zooms are the lowest and the highest, up to {MAX_ZOOM}"),
        )?;
        require(
            self.grid.is_some() != self.features.is_some(),
            "features",
            "a recipe has [features] or [grid]",
        )?;
        // A unit test validates the built-in patterns, which are compiled on first use.
        if !self.is_built_in() {
            self.validate_file_names()?;
        }
        let about = &self.about;
        for (key, text) in
            [("title", &about.title), ("credit", &about.credit), ("licence", &about.licence)]
        {
            require(
                !text.trim().is_empty(),
                format!("about/{key}"),
                format!("fill in the {key}, which the map shows"),
            )?;
        }
        for (index, entry) in about.legend.iter().enumerate() {
            let is_colour = entry.colour.strip_prefix('#').is_some_and(|hex| {
                hex.len() == 6 && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
            });
            require(
                is_colour,
                format!("about/legend/{index}/colour"),
                "a colour is written as #rrggbb",
            )?;
            require(
                about.legend[..index].iter().all(|other| other.class != entry.class),
                format!("about/legend/{index}/class"),
                format!("the legend has {} twice", entry.class),
            )?;
            entry.kinds.iter().try_for_each(|kind| {
                self.require_kind(kind, format!("about/legend/{index}/kinds"))
            })?;
        }
        for (index, areas) in self
            .restrictions
            .iter()
            .enumerate()
            .filter_map(|(index, restriction)| Some((index, restriction.areas.as_ref()?)))
        {
            require_parsable::<AreaList>(areas, format!("restrictions/{index}/areas"))?;
        }
        for (table, codes) in self.grid.iter().flat_map(|grid| &grid.tables) {
            codes.iter().try_for_each(|(code, class)| {
                self.require_class(class, format!("grid/tables/{table}/{code}"))
            })?;
        }
        self.features.iter().try_for_each(|layout| self.validate_features(layout))
    }

    fn require_kind(&self, kind: &str, path: String) -> ValidationResult {
        require(
            self.about.kinds.iter().any(|label| label.kind == kind),
            path,
            format!("[about] lacks the kind {kind}"),
        )
    }

    pub(super) fn require_class(&self, class: &str, path: String) -> ValidationResult {
        require(
            self.about.legend.iter().any(|entry| entry.class == class),
            path,
            format!("the legend lacks {class}"),
        )
    }

    fn validate_features(&self, layout: &FeatureLayout) -> ValidationResult {
        let require_known_field = |name: &str, path| require_field(layout, name, path);
        self.validate_fields(layout)?;
        layout.leave_out_if.iter_fields().try_for_each(|name| {
            require_known_field(name, format!("features/leave_out_if/{name}"))
        })?;
        layout.area.iter().enumerate().try_for_each(|(index, name)| {
            require_known_field(name, format!("features/area/{index}"))
        })?;
        require(
            layout.skip.iter().all(|word| !word.is_empty()),
            "features/skip",
            "an empty word skips every file",
        )?;
        require(
            layout.whole_from.is_none() || layout.newest_only,
            "features/whole_from",
            "`whole_from` requires `newest_only = true`",
        )?;
        layout
            .year
            .iter()
            .try_for_each(|name| require_known_field(name, "features/year".into()))?;
        for (year, columns) in &layout.columns {
            columns.keys().try_for_each(|name| {
                require_known_field(name, format!("features/columns/{year}/{name}"))
            })?;
        }
        self.files.iter().enumerate().try_for_each(|(index, file)| {
            self.validate_file_layout(layout, file, &format!("files/{index}"))
        })?;
        require(
            self.about.kinds.is_empty() || self.names.is_empty(),
            "names",
            "a layer with kinds names its files under [[files]]",
        )?;
        self.validate_cells(layout)?;
        self.validate_class(layout)
    }

    fn validate_class(&self, layout: &FeatureLayout) -> ValidationResult {
        let require_known_field = |name: &str, path| require_field(layout, name, path);
        let Some(class) = &layout.class else { return Ok(()) };
        if class.field != KIND || self.about.kinds.is_empty() {
            require_known_field(&class.field, "features/class/field".into())?;
        }
        let all_files_have_table = !self.files.is_empty()
            && self.names.is_empty()
            && self.files.iter().all(|file| file.table.is_some());
        let has_codes = !class.codes.is_empty() || all_files_have_table;
        let has_thresholds = !class.from.0.is_empty();
        require(
            has_codes != has_thresholds,
            "features/class",
            "a class comes by `codes` or by `from`",
        )?;
        let is_number = layout.fields.iter().any(|field| {
            field.name == class.field
                && field.kind.is_some_and(|kind| !matches!(kind, FieldType::Text | FieldType::Date))
        });
        require(
            !has_thresholds || is_number,
            "features/class/field",
            "`from` needs a field of type integer or number",
        )?;
        class.codes.iter().try_for_each(|(code, name)| {
            self.require_class(name, format!("features/class/codes/{code}"))
        })?;
        if let Some(name) = &class.if_null {
            self.require_class(name, "features/class/if_null".into())?;
        }
        for (name, values) in &class.values {
            let path = || format!("features/class/values/{name}");
            self.require_class(name, path())?;
            values.keys().try_for_each(|field| require_known_field(field, path()))?;
        }
        class
            .from
            .0
            .keys()
            .try_for_each(|name| self.require_class(name, format!("features/class/from/{name}")))
    }

    fn validate_file_layout(
        &self,
        layout: &FeatureLayout,
        file: &FileLayout,
        path: &str,
    ) -> ValidationResult {
        match &file.kind {
            Some(kind) => self.require_kind(kind, format!("{path}/kind")),
            None => require(
                self.about.kinds.is_empty(),
                path,
                "the layer has kinds, so these files need a `kind`",
            ),
        }?;
        file.crs.iter().try_for_each(|crs| require_parsable::<Crs>(crs, format!("{path}/crs")))?;
        file.columns.iter().flatten().try_for_each(|(name, _)| {
            require_field(layout, name, format!("{path}/columns/{name}"))
        })?;
        for (year, columns) in &file.columns_from {
            let path = || format!("{path}/columns_from/{year}");
            require(file.columns.is_some(), path(), "`columns_from` requires `columns`")?;
            columns.keys().try_for_each(|name| require_field(layout, name, path()))?;
        }
        require(
            file.tokyo_datum_zips.is_empty() || file.crs.is_some(),
            format!("{path}/tokyo_datum_zips"),
            "`tokyo_datum_zips` requires `crs`",
        )?;
        require(
            !file.undated || layout.newest_only,
            format!("{path}/undated"),
            "`undated` requires `newest_only = true`",
        )?;
        require(
            !file.nationwide || layout.area.is_empty(),
            format!("{path}/nationwide"),
            "`nationwide` excludes `area`, which gives the coverage by itself",
        )?;
        if let Some(division) = &file.divide {
            let path = || format!("{path}/divide");
            division
                .fields
                .iter()
                .chain(&division.when[..1])
                .try_for_each(|name| require_field(layout, name, path()))?;
            require(
                division.by.is_normal(),
                path(),
                format!("`by` is {}, expected a finite number other than 0", division.by),
            )?;
        }
        let Some(name) = &file.table else { return Ok(()) };
        require_table(layout, name, format!("{path}/table"))?;
        let table = &layout.tables[name];
        for (code, values) in &table.values {
            let path = || format!("features/tables/{name}/values/{code}");
            values.keys().try_for_each(|field| require_field(layout, field, path()))?;
        }
        table.codes.iter().chain(&table.unlisted).try_for_each(|(code, class)| {
            self.require_class(class, format!("features/tables/{name}/codes/{code}"))
        })
    }

    /// Applies the additional rules for a user's recipe. `other_names` are the recipes that have been
    /// loaded from the same directory.
    pub(super) fn validate_user_recipe(&self, other_names: &[String]) -> ValidationResult {
        let is_reserved = BuiltInLayer::is_reserved_name(&self.name)
            || Source::ALL.iter().any(|source| source.name() == self.name)
            || [BUILDINGS, "all"].contains(&self.name.as_str());
        require(
            !is_reserved && !other_names.contains(&self.name),
            "name",
            format!("there is a source or layer {} already", self.name),
        )?;
        require(
            !self.has_dedicated_reader(),
            "features/reader",
            "only built-in layers have a reader of their own",
        )?;
        require(
            !self.is_overridable() && !self.is_built_in(),
            "built_in",
            "only built-in layers have the table [built_in]; delete it",
        )?;
        self.validate_direct_download()?;
        require(!self.is_grid(), "grid", "only built-in layers can be grids; use [features]")
    }
}
