//! A trie of place names that matches prefixes of a text, whichever notation its numbers use.

use rustc_hash::FxHashMap;

use crate::normalize::{NormalizedText, is_separator};
use crate::numerals;

/// A character of [`NormalizedText::folded`], or a number plus `NUMBER_TOKEN_BASE`, which is above all
/// code points.
pub type Token = u32;

const NUMBER_TOKEN_BASE: Token = 0x20_0000;
const ROOT_NODE: u32 = 0;
/// The units that may be omitted after a number in a name, as in 白山1-2-3 or 北16西2.
const IMPLIED_UNITS: [&[char]; 5] = [&['丁', '目'], &['丁'], &['条'], &['番', '町'], &['地', '割']];
/// The optional prefixes of each part of a town name.
pub const AZA_PREFIXES: [&[char]; 3] = [&['大', '字'], &['小', '字'], &['字']];

/// Converts folded text to tokens, with one token for each number and none for spaces.
pub fn tokenize(mut name: &[char]) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(name.len());
    while let [first, ..] = name {
        let run_length = numerals::count_leading_numerals(name).max(1);
        match numerals::parse_number(&name[..run_length]) {
            Some(number) => tokens.push(NUMBER_TOKEN_BASE + number),
            None if *first == ' ' => {}
            None => {
                tokens.extend(name[..run_length].iter().map(|&character| Token::from(character)))
            }
        }
        name = &name[run_length..];
    }
    tokens
}

/// Converts `tokens` to text, with numbers in ASCII digits.
pub fn format_tokens(tokens: &[Token]) -> String {
    let format_token = |&token: &Token| {
        char::from_u32(token).map_or_else(|| (token - NUMBER_TOKEN_BASE).to_string(), String::from)
    };
    tokens.iter().map(format_token).collect()
}

#[derive(Default)]
struct Node {
    /// The indexes of the names that end at this node.
    name_indexes: Vec<usize>,
    /// Whether a part of a name starts here, so that one of [`AZA_PREFIXES`] may occur.
    starts_part: bool,
}

/// Maps token sequences to the indexes of names.
pub struct Trie {
    nodes: Vec<Node>,
    /// Maps the index of a node and a token to the index of the child node.
    edges: FxHashMap<(u32, Token), u32>,
}

/// A name that occurs in a text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NameMatch {
    /// The index with which the name was inserted.
    pub name_index: usize,
    /// The position in the text after the name.
    pub end: usize,
    /// The position after the explicit part of the name, before any number whose unit is omitted.
    pub explicit_end: usize,
}

impl Default for Trie {
    fn default() -> Self {
        Self {
            nodes: vec![Node { name_indexes: Vec::new(), starts_part: true }],
            edges: FxHashMap::default(),
        }
    }
}

impl Trie {
    /// Inserts the name that consists of `parts`.
    pub fn insert<'a>(&mut self, parts: impl IntoIterator<Item = &'a [Token]>, name_index: usize) {
        let mut node = ROOT_NODE;
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            self.nodes[node as usize].starts_part = true;
            for &token in part {
                node = *self.edges.entry((node, token)).or_insert_with(|| {
                    self.nodes.push(Node::default());
                    self.nodes.len() as u32 - 1
                });
            }
        }
        if node != ROOT_NODE {
            self.nodes[node as usize].name_indexes.push(name_index);
        }
    }

    /// Returns every name that occurs at position `start` of `text`.
    pub fn find_prefixes(&self, text: &NormalizedText, start: usize) -> Vec<NameMatch> {
        let mut matches = Vec::new();
        self.visit_node(&text.folded, ROOT_NODE, start, None, &mut matches);
        matches
    }

    fn get_child(&self, node: u32, token: impl Into<Token>) -> Option<u32> {
        self.edges.get(&(node, token.into())).copied()
    }

    /// Adds the names that end at `node` to `matches`, and continues from position `end`.
    /// `implied_start` is the position of the first number whose unit the text omits. It is reset to `None`
    /// when a later character or number matches explicitly, and it becomes [`NameMatch::explicit_end`].
    fn visit_node(
        &self,
        text: &[char],
        node: u32,
        end: usize,
        implied_start: Option<usize>,
        matches: &mut Vec<NameMatch>,
    ) {
        let Node { name_indexes, starts_part } = &self.nodes[node as usize];
        matches.extend(name_indexes.iter().map(|&name_index| NameMatch {
            name_index,
            end,
            explicit_end: implied_start.unwrap_or(end),
        }));
        let index = end + text[end..].iter().take_while(|&&character| character == ' ').count();
        self.follow_edges(text, node, index, implied_start, matches);
        for prefix in
            AZA_PREFIXES.iter().filter(|prefix| *starts_part && text[index..].starts_with(prefix))
        {
            self.follow_edges(text, node, index + prefix.len(), implied_start, matches);
        }
    }

    /// Follows the edges from `node` for the character or number at `index`.
    fn follow_edges(
        &self,
        text: &[char],
        node: u32,
        index: usize,
        implied_start: Option<usize>,
        matches: &mut Vec<NameMatch>,
    ) {
        let Some(&character) = text.get(index) else { return };
        if let Some(next) = self.get_child(node, character) {
            self.visit_node(text, next, index + 1, None, matches);
        }
        // A name that ends in a kanji numeral can be followed by another, so try each length.
        let run_length = numerals::count_leading_numerals(&text[index..]);
        let min_length = if character.is_ascii_digit() { run_length } else { 1 };
        for length in min_length..=run_length.min(numerals::MAX_DIGITS) {
            let end = index + length;
            let Some(next) = numerals::parse_number(&text[index..end])
                .and_then(|number| self.get_child(node, NUMBER_TOKEN_BASE + number))
            else {
                continue;
            };
            self.visit_node(text, next, end, None, matches);
            // The unit is never omitted from a number that starts a name: 7-19 is not 七番丁19.
            if node != ROOT_NODE && length == run_length {
                self.follow_implied_units(text, next, end, implied_start.or(Some(index)), matches);
            }
        }
    }

    /// Follows the edges from `node` for each unit that the text may have omitted at `index`.
    fn follow_implied_units(
        &self,
        text: &[char],
        node: u32,
        index: usize,
        implied_start: Option<usize>,
        matches: &mut Vec<NameMatch>,
    ) {
        let next = text.get(index);
        let has_separator = next.copied().is_some_and(is_separator);
        for unit in IMPLIED_UNITS {
            let node_after_unit =
                unit.iter().try_fold(node, |node, &character| self.get_child(node, character));
            let Some(node_after_unit) = node_after_unit else { continue };
            let is_unit_omitted = match next {
                Some('東' | '西' | '南' | '北') => unit == ['条'],
                // Sakai uses 丁 in place of 丁目, and the two are often confused.
                Some('丁') if unit == ['丁', '目'] && text.get(index + 1) != Some(&'目') => {
                    self.visit_node(text, node_after_unit, index + 1, None, matches);
                    false
                }
                other => has_separator || other.is_none_or(|&other| other == ' '),
            };
            if is_unit_omitted {
                self.visit_node(
                    text,
                    node_after_unit,
                    index + usize::from(has_separator),
                    implied_start,
                    matches,
                );
            }
        }
    }
}
