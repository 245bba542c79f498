//! The correlation on a grid that the options describe.

use weightspace::field::{Correlation, Grid, Stationary};
use weightspace::vector::PerEntry;

use crate::arguments::Arguments;
use crate::inputs::{Members, read};
use crate::{Failure, Result, about};

fn per_axis(values: &[f64]) -> PerEntry {
    match values {
        [] => 1.0.into(),
        [value] => (*value).into(),
        values => values.into(),
    }
}

/// `None` if the options name no correlation. `cells` is the number of unknowns.
pub fn correlation(arguments: &Arguments, cells: usize, members: Option<&Members>) -> Result<Option<Stationary>> {
    let Some(name) = arguments.correlation.as_ref().or(arguments.localise.as_ref()) else { return Ok(None) };
    let length = per_axis(&arguments.length);
    let correlation = match (
        &name.to_lowercase()[..],
        name.split_once(':').and_then(|(_, smoothness)| smoothness.parse().ok()),
    ) {
        ("exponential", _) => Correlation::exponential(length),
        ("gaussian", _) => Correlation::gaussian(length),
        ("gaspari-cohn", _) => Correlation::gaspari_cohn(length),
        (name, Some(smoothness)) if name.starts_with("matern:") => Correlation::matern(smoothness, length),
        _ => {
            return Err(Failure::BadInput(format!(
                "the correlation {name:?} is unknown; use exponential, gaussian, gaspari-cohn, or matern:1.5 with any smoothness"
            )));
        }
    };
    let grid = grid(arguments, members)?;
    if grid.len() != cells {
        let (found, forward) = (grid.len(), arguments.forward.display());
        return Err(Failure::BadInput(format!(
            "the grid has {found} cells that are not masked, but {forward} has {cells} columns; check --grid and --mask"
        )));
    }
    Ok(Some(
        correlation
            .and_then(|correlation| Stationary::new(&grid, &correlation))
            .map_err(about(format!("the {name} correlation")))?,
    ))
}

fn grid(arguments: &Arguments, members: Option<&Members>) -> Result<Grid> {
    let mask =
        arguments.mask.as_ref().map(|path| read(arguments, "--mask", path, |reader| reader.array(path))).transpose()?;
    let of_member = members.filter(|members| members.shape.len() > 2).map(|members| &members.shape[1..]);
    let of_mask =
        mask.as_ref().map(|mask| mask.shape()).filter(|shape| shape.iter().filter(|&&len| len > 1).count() > 1);
    let given = Some(&arguments.grid[..]).filter(|given| !given.is_empty());
    let Some(shape) = given.or(of_mask).or(of_member).map(<[usize]>::to_vec) else {
        return Err(Failure::BadInput("a correlation needs the cells along each axis, such as --grid 145,192".into()));
    };
    // Axes in another order would give a plausible and wrong answer.
    let other = of_mask.map(|shape| ("--mask", shape)).or(of_member.map(|shape| ("a member of --ensemble", shape)));
    if let Some((what, other)) = other.filter(|(_, other)| *other != shape) {
        return Err(Failure::BadInput(format!("--grid is {shape:?}, but {what} has shape {other:?}")));
    }
    let mut grid = Grid::new(&shape)
        .map_err(about("--grid"))?
        .spacing(per_axis(&arguments.spacing))
        .map_err(about("--spacing"))?;
    for &axis in &arguments.periodic {
        grid = grid.periodic(axis).map_err(about("--periodic"))?;
    }
    let Some(mask) = mask else { return Ok(grid) };
    let values = mask.into_values().into_f64();
    if let Some(cell) = values.iter().position(|&value| value != 0.0 && value != 1.0) {
        return Err(Failure::BadInput(format!(
            "{} is {} at index {cell}, but must hold only 0 and 1",
            arguments.named("--mask"),
            values[cell]
        )));
    }
    grid.masked(&values.iter().map(|&value| value == 1.0).collect::<Vec<_>>()).map_err(about(arguments.named("--mask")))
}
