//! The normalized categories (classes) of a building's coded fields. They are those of PLATEAU,
//! Japan's 3D city model dataset, and every other source's codes map to them.

/// One category of a coded field.
pub struct Class {
    pub plateau_code: &'static str,
    /// The English name in snake case, which is stored.
    pub name: &'static str,
    pub japanese: &'static str,
}

impl Class {
    const fn new(plateau_code: &'static str, name: &'static str, japanese: &'static str) -> Self {
        Self { plateau_code, name, japanese }
    }
}

/// The classes of a building's use.
pub const USES: &[Class] = &[
    Class::new("401", "office", "業務施設"),
    Class::new("402", "retail", "商業施設"),
    Class::new("403", "lodging", "宿泊施設"),
    Class::new("404", "mixed_commercial", "商業系複合施設"),
    Class::new("411", "house", "住宅"),
    Class::new("412", "apartments", "共同住宅"),
    Class::new("413", "house_with_shop", "店舗等併用住宅"),
    Class::new("414", "apartments_with_shop", "店舗等併用共同住宅"),
    Class::new("415", "house_with_workshop", "作業所併用住宅"),
    Class::new("421", "government", "官公庁施設"),
    Class::new("422", "education_and_welfare", "文教厚生施設"),
    Class::new("431", "transport_and_warehouse", "運輸倉庫施設"),
    Class::new("441", "factory", "工場"),
    Class::new("451", "farming", "農林漁業用施設"),
    Class::new("452", "utility", "供給処理施設"),
    Class::new("453", "defence", "防衛施設"),
    Class::new("454", "other", "その他"),
];

/// The classes of a building's structure.
pub const STRUCTURES: &[Class] = &[
    Class::new("601", "wood", "木造・土蔵造"),
    Class::new("602", "steel_reinforced_concrete", "鉄骨鉄筋コンクリート造"),
    Class::new("603", "reinforced_concrete", "鉄筋コンクリート造"),
    Class::new("604", "steel", "鉄骨造"),
    Class::new("605", "light_steel", "軽量鉄骨造"),
    Class::new("606", "masonry", "レンガ造・コンクリートブロック造・石造"),
    Class::new("610", "not_wood", "非木造"),
];

/// The classes of fire resistance (耐火構造種別).
pub const FIREPROOF_CLASSES: &[Class] = &[
    Class::new("1001", "fireproof", "耐火"),
    Class::new("1002", "quasi_fireproof", "準耐火造"),
    Class::new("1003", "other", "その他"),
];

/// The use zones (用途地域). Except for `unzoned`, the names are classes of the `zoning` layer.
pub const USE_ZONES: &[Class] = &[
    Class::new("0", "unzoned", "用途地域の指定をしない区域"),
    Class::new("1", "low_rise_1", "第一種低層住居専用地域"),
    Class::new("2", "low_rise_2", "第二種低層住居専用地域"),
    Class::new("3", "mid_rise_1", "第一種中高層住居専用地域"),
    Class::new("4", "mid_rise_2", "第二種中高層住居専用地域"),
    Class::new("5", "residential_1", "第一種住居地域"),
    Class::new("6", "residential_2", "第二種住居地域"),
    Class::new("7", "quasi_residential", "準住居地域"),
    Class::new("8", "rural_residential", "田園住居地域"),
    Class::new("9", "neighbourhood_commercial", "近隣商業地域"),
    Class::new("10", "commercial", "商業地域"),
    Class::new("11", "quasi_industrial", "準工業地域"),
    Class::new("12", "industrial", "工業地域"),
    Class::new("13", "industrial_only", "工業専用地域"),
];

/// The fire zones, the stricter first. The names are classes of the `zoning` layer.
pub const FIRE_ZONES: &[Class] =
    &[Class::new("24", "fire", "防火地域"), Class::new("25", "quasi_fire", "準防火地域")];

/// The divisions of a city planning area (区域区分).
pub const AREA_DIVISIONS: &[Class] = &[
    Class::new("22", "urbanization_promotion", "市街化区域"),
    Class::new("23", "urbanization_control", "市街化調整区域"),
];
