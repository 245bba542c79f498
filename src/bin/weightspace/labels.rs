//! The labels of the observations and of the unknowns. Every file that has them must list them in one order.

use std::collections::HashSet;

use weightspace::io::{self, Layout};

use crate::arguments::Arguments;
use crate::{Failure, Result};

/// A label for each entry along an axis.
type Labels = Vec<String>;

/// The observations or the unknowns.
#[derive(Clone)]
pub struct Axis {
    pub len: usize,
    /// For each file that labels this axis, where the labels stand, and each level of them.
    seen: Vec<(String, Vec<Labels>)>,
}

impl Axis {
    pub fn new(len: usize) -> Self {
        Self {
            len,
            seen: Vec::new(),
        }
    }

    /// Takes the labels of the rows of the file of `option`.
    pub fn add_rows(&mut self, arguments: &Arguments, option: &str, layout: &Layout) -> Result {
        self.add(
            arguments,
            format!("the rows of {}", arguments.named(option)),
            layout.row_labels.clone(),
        )
    }

    pub fn add_columns(&mut self, arguments: &Arguments, option: &str, layout: &Layout) -> Result {
        self.add(
            arguments,
            format!("the columns of {}", arguments.named(option)),
            vec![layout.column_names.clone()],
        )
    }

    /// Takes the labels of a vector, whether it is saved as a column or as a row.
    pub fn add_vector(&mut self, arguments: &Arguments, option: &str, layout: &Layout) -> Result {
        if layout.shape.first() == Some(&self.len) {
            self.add_rows(arguments, option, layout)
        } else {
            self.add_columns(arguments, option, layout)
        }
    }

    fn add(&mut self, arguments: &Arguments, place: String, mut levels: Vec<Labels>) -> Result {
        // The sides of a grid label something else.
        levels.retain(|labels| labels.len() == self.len);
        let is_checked = !arguments.ignore_labels && self.len > 1;
        for (other_place, other_levels) in self.seen.iter().filter(|_| is_checked) {
            if let Some((entry, labels)) = disagreement(other_levels, &levels) {
                let [other, label] = labels.map(|labels| io::listed(&labels[entry..=entry]));
                return Err(Failure::BadInput(format!(
                    "label {} is {other} in {other_place}, but {label} in {place}. Put them in the same order, or pair \
                     them by position with --ignore-labels",
                    entry + 1
                )));
            }
        }
        self.seen.push((place, levels));
        Ok(())
    }

    /// The first labels that say more than a position.
    pub fn labels(&self) -> &[Labels] {
        let mut all = self.seen.iter().map(|(_, levels)| &levels[..]);
        all.find(|levels| !levels.iter().all(|labels| are_positions(labels, "")))
            .unwrap_or_default()
    }
}

/// Whether the labels are `prefix` and a count from 0 or 1, as pandas and R make them up.
pub fn are_positions(labels: &[String], prefix: &str) -> bool {
    (0..2).any(|first| {
        labels
            .iter()
            .zip(first..)
            .all(|(label, count): (_, usize)| *label == format!("{prefix}{count}"))
    })
}

/// The first entry whose labels differ, and the two levels that hold them.
///
/// Names are compared with names and numbers with numbers. Names that tell all entries apart need no numbers.
fn disagreement<'a>(left: &'a [Labels], right: &'a [Labels]) -> Option<(usize, [&'a Labels; 2])> {
    if left.len() > right.len() {
        return disagreement(right, left).map(|(entry, [right, left])| (entry, [left, right]));
    }
    let are_numbers = |labels: &Labels| labels.iter().all(|label| label.parse::<f64>().is_ok());
    for numeric in [false, true] {
        for labels in left.iter().filter(|labels| are_numbers(labels) == numeric) {
            let peers = right.iter().filter(|peer| are_numbers(peer) == numeric);
            // `None` sorts first, so this finds a peer that agrees if there is one.
            match peers
                .map(|peer| (first_difference(labels, peer), peer))
                .min()
            {
                Some((Some(entry), peer)) => return Some((entry, [labels, peer])),
                Some((None, _))
                    if !numeric && HashSet::<_>::from_iter(labels).len() == labels.len() =>
                {
                    return None;
                }
                _ => {}
            }
        }
    }
    None
}

fn first_difference(left: &Labels, right: &Labels) -> Option<usize> {
    // R calls unnamed columns V1, V2 or X1, X2, which says nothing against other names.
    let is_made_up = |labels: &Labels, other: &Labels| {
        (are_positions(labels, "V") || are_positions(labels, "X")) && !other.contains(&labels[0])
    };
    if are_positions(left, "") && are_positions(right, "")
        || is_made_up(left, right)
        || is_made_up(right, left)
    {
        return None;
    }
    // An earlier output holds its labels as harmless text, and pandas may have turned `7` into `7.0`.
    let spelled = |label: &str| io::as_text(label.strip_suffix(".0").unwrap_or(label));
    left.iter()
        .zip(right)
        .position(|(left, right)| left != right && spelled(left) != spelled(right))
}
