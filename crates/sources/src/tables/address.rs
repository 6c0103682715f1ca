//! Removes from an address cell what is not a part of the address.

/// Removes what follows the numbers of `address`, since that can be a person's name, as in 山田方.
pub fn truncate_after_numbers(address: &str) -> String {
    let is_numeral = |character: char| {
        character.is_ascii_digit() || "〇一二三四五六七八九十百千".contains(character)
    };
    let is_separator = |character: char| "-−ー―‐のノ".contains(character);
    let mut end = 0;
    let mut is_in_numbers = false;
    for (index, character) in address.char_indices() {
        let before = address.get(..index).unwrap_or_default();
        let rest = address.get(index + character.len_utf8()..).unwrap_or_default();
        let precedes_number =
            rest.strip_prefix(is_separator).is_some_and(|next| next.starts_with(is_numeral));
        is_in_numbers |= character.is_ascii_digit()
            || is_numeral(character)
                && (precedes_number
                    || ["丁目", "番地", "号"].iter().any(|unit| rest.starts_with(unit)));
        let belongs_to_numbers = match character {
            '0'..='9' | '丁' | '番' | '号' | '条' => true,
            '目' => before.ends_with('丁'),
            '地' => before.ends_with('番') || rest.starts_with('割'),
            // As in 3番町5, 東3線238, 第1地割23 and 北1条西2丁目.
            '町' | '線' | '割' | '東' | '西' | '南' | '北' => rest.starts_with(is_numeral),
            // A kanji numeral directly after a digit starts a name, as in 1-2三浦方.
            _ if is_numeral(character) => !before.ends_with(|last: char| last.is_ascii_digit()),
            _ => is_separator(character),
        };
        // A last word such as 山田方 is a "care of" name.
        let starts_care_of = character.is_whitespace()
            && rest.ends_with(['方', '様', '宅', '邸'])
            && !rest.contains(char::is_whitespace);
        if is_in_numbers && !belongs_to_numbers || starts_care_of {
            break;
        }
        end = index + character.len_utf8();
    }
    address.get(..end).unwrap_or_default().into()
}

/// Removes a leading postcode of seven digits.
pub fn strip_postcode(address: &str) -> &str {
    let rest = address.trim_start_matches(['〒', ' ']);
    let after = rest.trim_start_matches(|character: char| {
        character.is_ascii_digit() || "-−ー―‐".contains(character)
    });
    let digits = rest.bytes().take(rest.len() - after.len()).filter(u8::is_ascii_digit).count();
    if digits == 7 { after.trim_start() } else { address }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_keeps_all_numbers_and_removes_personal_names() {
        for address in ["千代田区3番町5-1", "上士幌町東3線238", "花巻市湯本第1地割23", "本町1-2"]
        {
            for name in ["町田方", "西川方", "三浦方", "目黒方", " 山田太郎方"] {
                assert_eq!(truncate_after_numbers(&format!("{address}{name}")), address);
            }
        }
        for address in ["白山一ノ三七", "札幌市北1条西2丁目", "一ノ宮町", "文京区白山"]
        {
            assert_eq!(truncate_after_numbers(&format!("{address} 山田太郎方")), address);
        }
    }
}
