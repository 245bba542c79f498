//! The correlation on a grid that the options describe.

use weightspace::field::{Correlation, Grid, Stationary};
use weightspace::io::Array;
use weightspace::vector::PerEntry;

use crate::arguments::Arguments;
use crate::inputs::Members;
use crate::reading::read;
use crate::source::Source;
use crate::{Failure, Result, about};

fn per_axis(values: &[f64]) -> PerEntry {
    match values {
        [] => 1.0.into(),
        [value] => (*value).into(),
        values => values.into(),
    }
}

/// A first row of `0 1` could be pandas' header. It is not, if the mask needs it to have a 1 for each of the `cells`.
pub fn read_mask(arguments: &Arguments, source: &Source, cells: usize) -> Result<Array> {
    let fits =
        |mask: &Array| mask.clone().into_values().into_f64().iter().sum::<f64>() == cells as f64;
    let (mask, _) = read(arguments, "--mask", source, |reader, path| {
        let without_header = || {
            path.is_file()
                .then(|| reader.header(false).array(path).ok())
                .flatten()
        };
        reader
            .array(path)
            .or_else(|doubt| without_header().filter(fits).ok_or(doubt))
    })?;
    Ok(mask)
}

/// `None` if the options name no correlation. `cells` is the number of unknowns.
pub fn correlation(
    arguments: &Arguments,
    cells: usize,
    members: Option<&Members>,
    mask: Option<&Array>,
) -> Result<Option<Stationary>> {
    let Some(name) = arguments
        .correlation
        .as_ref()
        .or(arguments.localise.as_ref())
    else {
        return Ok(None);
    };
    let length = per_axis(&arguments.length);
    let correlation = match (
        &name.to_lowercase()[..],
        name.split_once(':')
            .and_then(|(_, smoothness)| smoothness.parse().ok()),
    ) {
        ("exponential", _) => Correlation::exponential(length),
        ("gaussian", _) => Correlation::gaussian(length),
        ("gaspari-cohn", _) => Correlation::gaspari_cohn(length),
        (name, Some(smoothness)) if name.starts_with("matern:") => {
            Correlation::matern(smoothness, length)
        }
        _ => {
            return Err(Failure::BadInput(format!(
                "the correlation {name:?} is unknown; use exponential, gaussian, gaspari-cohn, or matern:1.5 with any smoothness"
            )));
        }
    };
    let grid = grid(arguments, cells, members, mask)?;
    if grid.len() != cells {
        let found = grid.len();
        let forward = &arguments.forward;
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

fn grid(
    arguments: &Arguments,
    cells: usize,
    members: Option<&Members>,
    mask: Option<&Array>,
) -> Result<Grid> {
    let of_member = members
        .filter(|members| members.shape.len() > 2)
        .map(|members| &members.shape[1..]);
    let of_mask = mask
        .map(Array::shape)
        .filter(|shape| shape.iter().filter(|&&len| len > 1).count() > 1);
    let given = Some(&arguments.grid[..]).filter(|given| !given.is_empty());
    // Members with one axis lie on a line, which a mask lengthens by the cells that it leaves out.
    let line = members.map(|_| vec![mask.map_or(cells, |mask| mask.shape().iter().product())]);
    let Some(shape) = given
        .or(of_mask)
        .or(of_member)
        .map(<[usize]>::to_vec)
        .or(line)
    else {
        return Err(Failure::BadInput(
            "a correlation needs the cells along each axis, such as --grid 145,192".into(),
        ));
    };
    // Axes in another order would give a plausible and wrong answer.
    let other = of_mask
        .map(|shape| ("--mask", shape))
        .or(of_member.map(|shape| ("a member of --ensemble", shape)));
    if let Some((what, other)) = other.filter(|(_, other)| *other != shape) {
        return Err(Failure::BadInput(format!(
            "--grid is {shape:?}, but {what} has shape {other:?}"
        )));
    }
    let mut grid = Grid::new(&shape)
        .map_err(about("--grid"))?
        .spacing(per_axis(&arguments.spacing))
        .map_err(about("--spacing"))?;
    for &axis in &arguments.periodic {
        grid = grid.periodic(axis).map_err(about("--periodic"))?;
    }
    let Some(mask) = mask else { return Ok(grid) };
    let values = mask.clone().into_values().into_f64();
    if let Some(cell) = values
        .iter()
        .position(|&value| value != 0.0 && value != 1.0)
    {
        return Err(Failure::BadInput(format!(
            "{} is {} at index {cell}, but must hold only 0 and 1",
            arguments.named("--mask"),
            values[cell]
        )));
    }
    grid.masked(&values.iter().map(|&value| value == 1.0).collect::<Vec<_>>())
        .map_err(about(arguments.named("--mask")))
}
