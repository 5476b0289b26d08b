//! Draws where a buffer is wrong, how far, and for an image what it should show.

use super::comparison::{Comparison, mask};
use crate::data::column::BLOCK;
use crate::data::{Number, Positions, Scalar};
use crate::manifest::case::Buffer;
use crate::outcome::Picture;
use crate::problem::Problem;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::collections::BTreeMap;

/// The most cells along a side.
const SIDE: usize = 256;

/// A buffer as rows and columns of elements, and the coarser cells that are drawn.
struct Grid {
    rows: usize,
    columns: usize,
    height: usize,
    width: usize,
}

impl Grid {
    fn of(buffer: &Buffer) -> Self {
        let elements = buffer.elements().max(1);
        let columns = match buffer.shape[..] {
            [_, .., last] => last.max(1),
            _ => (2 * elements.isqrt()).next_power_of_two().max(64).min(elements),
        };
        let rows = elements.div_ceil(columns);
        Self { rows, columns, height: rows.min(SIDE), width: columns.min(SIDE) }
    }

    fn cell(&self, element: usize) -> usize {
        element / self.columns * self.height / self.rows * self.width
            + element % self.columns * self.width / self.columns
    }

    /// The first element of each cell.
    fn samples(&self) -> impl Iterator<Item = usize> {
        let along = |cell: usize, cells: usize, all: usize| (cell * all).div_ceil(cells);
        (0..self.height * self.width).map(move |at| {
            along(at / self.width, self.height, self.rows) * self.columns
                + along(at % self.width, self.width, self.columns)
        })
    }

    fn png(&self, pixels: impl Iterator<Item = [u8; 3]>) -> String {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let pixels: Vec<u8> = pixels.flatten().collect();
        encoder
            .write_header()
            .and_then(|mut writer| writer.write_image_data(&pixels))
            .expect("one pixel for each cell");
        BASE64_STANDARD.encode(file)
    }
}

pub fn draw(comparison: Comparison, buffer: &Buffer, lanes: usize, got: &[u8]) -> Result<Picture, Problem> {
    let Comparison { arrays, array, check, rule, .. } = comparison;
    let (grid, scalar) = (Grid::of(buffer), rule.compared_as(array.scalar));
    let real = |word| Number::from_word(word, scalar.kind()).real();
    let mut misses = vec![0usize; grid.height * grid.width];
    let mut decades = BTreeMap::<i32, usize>::new();
    for (got, start) in got.chunks(BLOCK * scalar.size()).zip((0..).step_by(BLOCK)) {
        let got = comparison.words(got);
        let checked = mask(arrays, check, start, got.len())?;
        let wanted = comparison.wanted(start, got.len(), checked.as_deref())?;
        let Some(flags) = rule.misses(array.scalar, wanted.beside(&got, checked.as_deref())) else { continue };
        for at in (0..got.len()).filter(|&at| flags[at] != 0) {
            misses[grid.cell((start + at) / lanes)] += 1;
            let error = (real(got[at]) - real(wanted.words[at])).abs();
            *decades.entry(if error.is_finite() { error.log10().floor() as i32 } else { i32::MAX }).or_default() += 1;
        }
    }
    let in_a_cell = (array.len() as f64 / misses.len() as f64).max(1.0);
    // One miss among thousands must still stand out, so the scale starts at a strong orange.
    let shade = |&count: &usize| match (count as f64 / in_a_cell).min(1.0) {
        0.0 => [226, 232, 240],
        share => [(255.0 - 90.0 * share) as u8, (140.0 * (1.0 - share)) as u8, 20],
    };
    let mut images = vec![("misses".to_owned(), grid.png(misses.iter().map(shade)))];
    if buffer.image.is_some() {
        images.extend(contents(comparison, &grid, lanes, got)?);
    }
    let label = |decade: i32| match decade {
        i32::MAX => "not finite".into(),
        i32::MIN => "0".into(),
        _ => format!("≥ 1e{decade}"),
    };
    let histogram = decades.into_iter().map(|(decade, count)| (label(decade), count)).collect();
    Ok(Picture { buffer: array.name.clone(), rows: grid.rows, columns: grid.columns, images, histogram })
}

/// The expected and the actual image on one scale, and their difference on its own.
fn contents(comparison: Comparison, grid: &Grid, lanes: usize, got: &[u8]) -> Result<Vec<(String, String)>, Problem> {
    let (scalar, last) = (comparison.array.scalar, comparison.array.len() - 1);
    let channels =
        |element: usize| [0, 1, 2].map(|channel: usize| (element * lanes + channel.min(lanes - 1)).min(last) as u64);
    let positions: Vec<u64> = grid.samples().flat_map(channels).collect();
    let (mut expected, mut actual) =
        (vec![0; positions.len() * scalar.size()], vec![0; positions.len() * scalar.size()]);
    comparison.want.dense(comparison.arrays, Positions::Listed(&positions), None, &mut expected)?;
    scalar.pick(got, Positions::Listed(&positions), &mut actual);
    let reals = |bytes: &[u8]| {
        scalar.to_words(bytes).iter().map(|&it| Number::from_word(it, scalar.kind()).real()).collect::<Vec<_>>()
    };
    let (expected, actual) = (reals(&expected), reals(&actual));
    let difference: Vec<f64> = expected.iter().zip(&actual).map(|(want, got)| (want - got).abs()).collect();
    let range = |values: &[f64]| {
        values.iter().filter(|it| it.is_finite()).fold((0f64, 0f64), |(low, high), &it| (low.min(it), high.max(it)))
    };
    let scale = if scalar == Scalar::U8 { (0.0, 255.0) } else { range(&expected) };
    let drawn =
        [("expected", &expected, scale), ("actual", &actual, scale), ("difference", &difference, range(&difference))];
    let draw = |(title, values, (low, high)): (&str, &Vec<f64>, (f64, f64))| {
        let pixels =
            values.as_chunks::<3>().0.iter().map(|pixel| pixel.map(|it| (255.0 * (it - low) / (high - low)) as u8));
        (title.to_owned(), grid.png(pixels))
    };
    Ok(drawn.map(draw).to_vec())
}
