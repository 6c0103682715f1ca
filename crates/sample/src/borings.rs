//! Writes borehole logs in the XML exchange format of the Ministry of Land, Infrastructure, Transport
//! and Tourism (ボーリング交換用データ).

use crate::pack;

/// Returns a log of DTD 4.00 in cp932, with clay over sand and a penetration test at each metre.
pub fn build_log(name: &str, [lon, lat]: [f64; 2], length_m: u32) -> Vec<u8> {
    // The format prefixes the name of each child element with the name of its parent.
    let format_element = |name: &str, children: &[(&str, String)]| {
        let children =
            children.iter().map(|(child, text)| format!("<{name}_{child}>{text}</{name}_{child}>"));
        format!("<{name}>{}</{name}>\n", children.collect::<Vec<_>>().concat())
    };
    let format_angle = |axis: &str, degrees: f64| {
        let seconds = degrees.fract() * 3600.0;
        format!(
            "<{axis}_度>{}</{axis}_度><{axis}_分>{}</{axis}_分><{axis}_秒>{:.4}</{axis}_秒>",
            degrees.trunc(),
            (seconds / 60.0).trunc(),
            seconds % 60.0
        )
    };
    let stratum_tag = "工学的地質区分名現場土質名";
    let strata = [(length_m / 2, "粘土"), (length_m, "砂")].map(|(bottom, soil)| {
        format_element(
            stratum_tag,
            &[("下端深度", format!("{bottom}.00")), (stratum_tag, soil.into())],
        )
    });
    let penetration_tests = (1..length_m).map(|depth| {
        format_element(
            "標準貫入試験",
            &[
                ("開始深度", format!("{depth}.15")),
                ("合計打撃回数", (2 * depth).min(50).to_string()),
                ("合計貫入量", "300".into()),
            ],
        )
    });
    pack::encode_cp932(&format!(
        r#"<?xml version="1.0" encoding="Shift_JIS"?>
<!DOCTYPE ボーリング情報 SYSTEM "BED0400.DTD">
<ボーリング情報 DTD_version="4.00"><標題情報>
<調査基本情報><調査名>架空の調査</調査名><ボーリング名>{name}</ボーリング名></調査基本情報>
<経度緯度情報>{}{}<測地系>02</測地系></経度緯度情報>
{}<ボーリング基本情報><孔口標高>12.50</孔口標高><総削孔長>{length_m}.00</総削孔長></ボーリング基本情報>
</標題情報><コア情報>
{}{}{}</コア情報></ボーリング情報>
"#,
        format_angle("経度", lon),
        format_angle("緯度", lat),
        format_element(
            "調査会社",
            &[
                ("名称", "架空地質".into()),
                ("TEL", "000-0000-0000".into()),
                ("主任技師_氏名", "（技師の氏名）".into())
            ]
        ),
        strata.concat(),
        penetration_tests.collect::<String>(),
        format_element("孔内水位", &[("孔内水位", "1.80".into())]),
    ))
}
