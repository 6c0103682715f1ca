//! Normalizes character width, kana, kanji variants and dashes.

use std::sync::LazyLock;

use unicode_normalization::char::{compose, decompose_compatible};

use crate::numerals;

/// Consecutive pairs of characters: an old or variant kanji, and then its common form.
const KANJI_PAIRS: &str = "\
    亞亜惡悪壓圧圍囲爲為醫医壹壱稻稲飮飲隱隠營営榮栄衞衛驛駅圓円緣縁鹽塩奧奥應応橫横歐欧穩穏假仮價価畫画會会壞壊懷懐繪絵槪概\
    擴拡殼殻覺覚學学嶽岳樂楽渴渇勸勧卷巻寬寛歡歓罐缶觀観關関陷陥巖巌巗巌顏顔歸帰氣気龜亀僞偽戲戯犧犠舊旧據拠擧挙峽峡挾挟狹狭曉暁\
    區区驅駆勳勲薰薫徑径惠恵揭掲溪渓經経繼継莖茎螢蛍輕軽鷄鶏藝芸擊撃缺欠儉倹劍剣圈圏檢検權権獻献縣県險険顯顕驗験嚴厳效効廣広恆恒\
    鑛鉱號号國国黑黒濟済碎砕齋斎齊斉劑剤櫻桜雜雑參参慘惨棧桟蠶蚕贊賛殘残絲糸齒歯兒児辭辞濕湿實実舍舎寫写釋釈壽寿收収從従澁渋獸獣\
    縱縦肅粛處処緖緒敍叙奬奨將将燒焼稱称證証乘乗剩剰壤壌孃嬢條条淨浄狀状疊畳穰穣讓譲釀醸觸触寢寝愼慎眞真盡尽圖図粹粋醉酔隨随髓髄\
    數数樞枢瀨瀬聲声靜静攝摂竊窃專専戰戦淺浅潛潜纖繊踐践錢銭禪禅曾曽雙双壯壮搜捜插挿巢巣爭争總総莊荘裝装騷騒增増藏蔵臟臓屬属續続\
    墮堕體体對対帶帯滯滞臺台瀧滝擇択澤沢單単擔担膽胆團団彈弾斷断遲遅晝昼蟲虫鑄鋳廳庁徵徴聽聴敕勅鎭鎮遞逓鐵鉄轉転點点傳伝黨党盜盗\
    燈灯當当鬪闘德徳獨独讀読屆届繩縄貳弐惱悩腦脳廢廃拜拝賣売麥麦發発髮髪拔抜蠻蛮祕秘濱浜甁瓶拂払佛仏竝並變変邊辺邉辺辨弁瓣弁辯弁\
    舖舗步歩穗穂寶宝豐豊沒没飜翻每毎萬万滿満默黙彌弥藥薬譯訳豫予餘余與与譽誉搖揺樣様謠謡來来賴頼亂乱覽覧龍竜兩両獵猟綠緑壘塁淚涙\
    勵励禮礼隸隷靈霊齡齢曆暦歷歴戀恋鍊錬爐炉勞労樓楼錄録灣湾黃黄溫温靑青淸清內内髙高﨑崎嵜崎碕崎嶋島嶌島冨富峯峰渕淵渊淵舘館檜桧\
    槇槙藪薮籔薮籠篭鶯鴬竈竃諫諌蠣蛎壺壷禰祢邇迩莵菟兔兎桒桑栁柳𠮷吉埜野杦杉枩松甼町邨村薗園曵曳礪砺頸頚鰺鯵蘆芦涉渉\
    檮梼攪撹麴麹﨔欅驒騨鷗鴎俱倶吞呑摑掴瀆涜潑溌蟬蝉軀躯醬醤麵麺萊莱蔣蒋繫繋顚顛塡填剝剥頰頬";

/// The first code point of the CJK Unified Ideographs block, and the first one after that block.
const FIRST_KANJI: usize = 0x4e00;
const KANJI_END: usize = 0xa000;
/// The distance from an ASCII character to its full-width form.
const FULL_WIDTH_OFFSET: u32 = 0xfee0;
/// The distance from a hiragana to its katakana.
const KATAKANA_OFFSET: u32 = 0x60;

/// The common form of each kanji from U+4E00 to U+9FFF by offset, or 0 if it has no other form.
static COMMON_FORMS: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let mut table = vec![0; KANJI_END - FIRST_KANJI];
    for (variant, common) in iter_kanji_pairs() {
        if let Some(slot) = table.get_mut(variant as usize - FIRST_KANJI) {
            *slot = common as u16;
        }
    }
    table
});

fn iter_kanji_pairs() -> impl Iterator<Item = (char, char)> {
    KANJI_PAIRS.chars().step_by(2).zip(KANJI_PAIRS.chars().skip(1).step_by(2))
}

/// Calls `emit` with each width-normalized character. For the characters of addresses this
/// approximates NFKC, and is much faster.
fn for_each_normalized_char(text: &str, mut emit: impl FnMut(char)) {
    // Each character is emitted one step late, so that a following accent or voicing mark can be composed.
    let mut pending = None;
    let mut push = |next: char| {
        let is_mark = matches!(next, '\u{300}'..='\u{36f}' | '\u{3099}' | '\u{309a}');
        match pending.filter(|_| is_mark).and_then(|base| compose(base, next)) {
            Some(composed) => pending = Some(composed),
            None => pending.replace(next).into_iter().for_each(&mut emit),
        }
    };
    for character in text.chars() {
        match character {
            // Circled and superscript digits are kept, or they would merge with a preceding number.
            ' '..='~'
            | 'ぁ'..='ゖ'
            | 'ァ'..='ー'
            | '一'..='\u{9fff}'
            | '①'..='⑳'
            | '¹'
            | '²'
            | '³'
            | '⁴'..='⁹' => push(character),
            '\u{ff01}'..='\u{ff5e}' => {
                push(char::from((character as u32 - FULL_WIDTH_OFFSET) as u8))
            }
            '゛' => push('\u{3099}'),
            '゜' => push('\u{309a}'),
            '\t' | '\r' | '\n' => push(' '),
            // Variation selectors and zero-width characters are dropped.
            '\u{fe00}'..='\u{fe0f}'
            | '\u{e0100}'..='\u{e01ef}'
            | '\u{200b}'..='\u{200d}'
            | '\u{feff}' => {}
            _ => decompose_compatible(character, &mut push),
        }
    }
    pending.into_iter().for_each(emit);
}

/// A text in two normalized forms, which have the same length so that positions apply to both.
pub struct NormalizedText {
    /// The text with only its width normalized.
    pub plain: Vec<char>,
    /// The text after [`fold_char`], and with the variants of ケ, ノ and dashes in place names unified.
    pub folded: Vec<char>,
}

impl NormalizedText {
    /// Normalizes `text`.
    pub fn new(text: &str) -> Self {
        let mut plain = Vec::with_capacity(text.len() / 2);
        for_each_normalized_char(text, |character| plain.push(character));
        let folded = plain.iter().map(|&character| match fold_char(character) {
            'ガ' | '箇' => 'ケ',
            '之' | '乃' | '丿' => 'ノ',
            dash if is_dash(dash) => '-',
            other => other,
        });
        Self { folded: folded.collect(), plain }
    }
}

/// Returns whether a folded character can separate the parts of a number.
pub fn is_separator(folded: char) -> bool {
    matches!(folded, '-' | 'ノ')
}

/// Folds a width-normalized character to full-size katakana, a common kanji or ASCII upper case.
pub fn fold_char(character: char) -> char {
    let katakana = match character {
        'ぁ'..='ゖ' => char::from_u32(character as u32 + KATAKANA_OFFSET).unwrap_or(character),
        other => other,
    };
    match katakana {
        'ァ' | 'ィ' | 'ゥ' | 'ェ' | 'ォ' | 'ッ' | 'ャ' | 'ュ' | 'ョ' | 'ヮ' => {
            // The full-size form of each of these is the next code point.
            char::from_u32(katakana as u32 + 1).unwrap_or(katakana)
        }
        'ヵ' | 'ヶ' => 'ケ',
        'ヰ' => 'イ',
        'ヱ' => 'エ',
        'ヂ' => 'ジ',
        'ヅ' => 'ズ',
        '\0'..='\u{4dff}' => katakana.to_ascii_uppercase(),
        kanji => {
            let common = match COMMON_FORMS.get(kanji as usize - FIRST_KANJI) {
                Some(&0) => None,
                Some(&common) => char::from_u32(common.into()),
                // The few variants above the table's range are searched linearly.
                None => iter_kanji_pairs()
                    .find(|&(variant, _)| variant == kanji)
                    .map(|(_, common)| common),
            };
            common.unwrap_or(kanji)
        }
    }
}

/// Returns whether `character` is one of the characters that are used as a dash.
pub fn is_dash(character: char) -> bool {
    matches!(
        character,
        '-' | '\u{2010}'
            ..='\u{2015}' | '\u{2043}' | '−' | '⎯' | '⏤' | '─' | '━' | 'ー' | '˗' | '➖'
    )
}

/// Returns a key that all spellings of `name` share: its letters and digits in one width, case and kana.
///
/// ```
/// use tochi_address::build_name_key;
///
/// assert_eq!(build_name_key("第一ビル"), build_name_key("第１びる"));
/// ```
pub fn build_name_key(name: &str) -> String {
    let mut letters = Vec::with_capacity(name.len());
    for_each_normalized_char(name, |character| {
        if is_dash(character) {
            // After katakana, a dash is a long-vowel mark.
            if matches!(letters.last(), Some('ァ'..='ヺ')) {
                letters.push('ー');
            }
        } else if character.is_alphanumeric() {
            // Remove accents, so that Tōkyō matches Tokyo.
            let mut base = None;
            decompose_compatible(character, |part| base = base.or(Some(part)));
            letters
                .extend(fold_char(base.filter(char::is_ascii).unwrap_or(character)).to_uppercase());
        }
    });
    let is_kanji =
        |index: usize| letters.get(index).is_some_and(|&letter| letter as usize >= FIRST_KANJI);
    let key = letters.iter().enumerate().map(|(index, &letter)| {
        match numerals::parse_kanji_digit(letter) {
            Some(digit) => char::from(b'0' + digit as u8),
            // Between two kanji, ガ is a spelling of ケ, as in 霞が関 and 霞ケ関.
            None if letter == 'ガ' && is_kanji(index.wrapping_sub(1)) && is_kanji(index + 1) => {
                'ケ'
            }
            None => letter,
        }
    });
    key.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_name_share_a_key() {
        for spellings in [
            ["ｶﾞｰﾃﾞﾝﾀﾜｰ", "ガーデン・タワー", "がーでん たわー"],
            ["Ｔōｋｙō Tower", "tokyo-tower", "TOKYO TOWER"],
            ["第一ビル", "第1ビル", "第１びる"],
            ["髙島屋 霞ヶ關", "高嶋屋霞が関", "高島屋霞ケ関"],
        ] {
            assert_eq!(
                spellings.map(build_name_key),
                [(); 3].map(|()| build_name_key(spellings[0]))
            );
        }
        assert_eq!(
            ["バ-", "東京ガス", "ケース"].map(build_name_key),
            ["バー", "東京ガス", "ケース"]
        );
    }

    #[test]
    fn no_common_form_is_itself_a_variant() {
        assert_eq!(iter_kanji_pairs().count() * 2, KANJI_PAIRS.chars().count());
        assert!(iter_kanji_pairs().all(|(variant, common)| variant != common
            && fold_char(variant) == common
            && fold_char(common) == common));
    }
}
