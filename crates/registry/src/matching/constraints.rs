//! Resolves manual decisions into must-link groups of outlines, and cannot-link constraints between them.

use rustc_hash::FxHashMap;

/// A manual decision that two outlines are, or are not, the same building.
#[derive(Debug, Clone, Copy)]
pub struct Constraint {
    pub outlines: [usize; 2],
    pub is_same: bool,
}

/// A consistent set of constraints. The root of a group is its outline with the lowest index.
#[derive(Default)]
pub struct ConstraintGroups {
    /// The root of each outline that is in a group of several.
    roots: FxHashMap<usize, usize>,
    /// For each root, the outlines that its group must not be joined with.
    cannot_link: FxHashMap<usize, Vec<usize>>,
}

impl ConstraintGroups {
    /// Resolves `constraints`, which are ordered from the oldest to the newest. Where two contradict
    /// each other, the newer one applies.
    pub fn new(constraints: &[Constraint]) -> Self {
        let mut groups = Self::default();
        for &Constraint { outlines: [first, second], is_same } in constraints.iter().rev() {
            let low_root = groups.find_root(first).min(groups.find_root(second));
            let high_root = groups.find_root(first).max(groups.find_root(second));
            if low_root == high_root || groups.are_separated(first, second) {
                continue;
            }
            if is_same {
                for root in groups.roots.values_mut().filter(|root| **root == high_root) {
                    *root = low_root;
                }
                let outlines = [first, second, low_root, high_root];
                groups.roots.extend(outlines.map(|outline| (outline, low_root)));
                let inherited = groups.cannot_link.remove(&high_root).unwrap_or_default();
                groups.cannot_link.entry(low_root).or_default().extend(inherited);
            } else {
                groups.cannot_link.entry(low_root).or_default().push(high_root);
                groups.cannot_link.entry(high_root).or_default().push(low_root);
            }
        }
        groups
    }

    fn find_root(&self, outline: usize) -> usize {
        self.roots.get(&outline).copied().unwrap_or(outline)
    }

    /// Returns the outlines that the group of `outline` must not be joined with.
    pub fn get_cannot_link(&self, outline: usize) -> &[usize] {
        self.cannot_link.get(&self.find_root(outline)).map_or(&[], Vec::as_slice)
    }

    /// Returns whether the groups of two outlines must not be joined.
    pub fn are_separated(&self, first: usize, second: usize) -> bool {
        let is_in_second_group = |&other: &usize| self.find_root(other) == self.find_root(second);
        self.get_cannot_link(first).iter().any(is_in_second_group)
    }

    /// Returns the groups of several outlines. Both the groups and their outlines are sorted.
    pub fn list_groups(&self) -> Vec<Vec<usize>> {
        let mut members: Vec<_> =
            self.roots.iter().map(|(&outline, &root)| (root, outline)).collect();
        members.sort_unstable();
        members
            .chunk_by(|a, b| a.0 == b.0)
            .map(|group| group.iter().map(|&(_, outline)| outline).collect())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(decisions: &[([usize; 2], bool)]) -> ConstraintGroups {
        let constraints: Vec<_> =
            decisions.iter().map(|&(outlines, is_same)| Constraint { outlines, is_same }).collect();
        ConstraintGroups::new(&constraints)
    }

    #[test]
    fn must_link_is_transitive() {
        assert_eq!(resolve(&[([3, 1], true), ([1, 2], true)]).list_groups(), [[1, 2, 3]]);
    }

    #[test]
    fn the_newer_of_two_contradicting_constraints_applies() {
        let groups = resolve(&[([1, 2], true), ([1, 2], false)]);
        assert!(groups.are_separated(1, 2));
        assert_eq!(groups.list_groups(), Vec::<Vec<usize>>::new());
    }

    #[test]
    fn cannot_link_applies_to_the_whole_group() {
        assert!(resolve(&[([1, 2], true), ([2, 3], false)]).are_separated(1, 3));
    }
}
