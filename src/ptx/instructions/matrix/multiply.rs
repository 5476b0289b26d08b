//! The matrix product of `mma` and `wmma.mma`.
//!
//! PTX leaves open how floats are summed. This follows an H100: the terms of a step are cut off 25 bits below the
//! largest exponent among them, and then added exactly.

use super::fragment::{Element, Fragment, Role, Shape};
use crate::ptx::decode::Decoder;
use crate::ptx::error::Result;
use crate::ptx::float::{BF16, E4M3, E5M2, F16, F32, Format, Rounding, TF32, power_of_two};
use crate::ptx::kernel::Operand;
use crate::ptx::machine::{Exchange, Row};
use crate::ptx::types::{B32, S32, Type};
use std::cell::RefCell;
use std::ops::Range;

/// Columns of the result that are computed together.
const WIDTH: usize = 8;

/// A fragment with its rows in an exchange, and for each element of each lane, its index in the row-major matrix.
struct Operands {
    fragment: Fragment,
    rows: Range<usize>,
    indices: Vec<[u16; 32]>,
}

impl Operands {
    fn new(fragment: Fragment, first_row: usize, registers: &[Operand]) -> Self {
        // 8-bit floats take two steps: one for the first two of every four terms, and one for the others.
        let is_bytes = matches!(fragment.element, Element::Float(E4M3 | E5M2));
        let term = |k: usize| if is_bytes { k / 2 % 2 * fragment.shape.k / 2 + k / 4 * 2 + k % 2 } else { k };
        let index = |(row, column)| match fragment.role {
            Role::A => row * fragment.size().1 + term(column),
            _ => term(row) * fragment.size().1 + column,
        } as u16;
        let indices = (0..fragment.len()).map(|nth| std::array::from_fn(|lane| index(fragment.position(lane, nth))));
        let words = registers.iter().map(|register| register.words() as usize).sum::<usize>();
        Self { fragment, rows: first_row..first_row + words, indices: indices.collect() }
    }

    /// The row that holds each lane's `nth` element, and the bit at which it starts.
    #[inline(always)]
    fn field(&self, nth: usize) -> (usize, usize) {
        let at = nth * self.fragment.element.bits();
        (self.rows.start + at / 32, at % 32)
    }

    #[inline(always)]
    fn unpack(&self, inputs: &[Row], matrix: &mut Vec<f64>) {
        let ((rows, columns), element) = (self.fragment.size(), self.fragment.element);
        matrix.resize(rows * columns, 0.0);
        for (nth, indices) in self.indices.iter().enumerate() {
            let ((row, shift), mut values) = (self.field(nth), [0.0; 32]);
            let bits = |lane: usize| u64::from(inputs[row][lane] >> shift);
            match element {
                Element::Float(format) => {
                    let spare = element.bits() as u32 - format.bits();
                    (0..32).for_each(|lane| values[lane] = format.widen(bits(lane) >> spare));
                }
                Element::Double => {
                    (0..32).for_each(|lane| {
                        values[lane] = f64::from_bits(bits(lane) | u64::from(inputs[row + 1][lane]) << 32)
                    });
                }
                Element::Integer(ty) => (0..32).for_each(|lane| values[lane] = ty.integer(bits(lane)) as i32 as f64),
            }
            indices.iter().zip(values).for_each(|(&index, value)| matrix[usize::from(index)] = value);
        }
    }

    #[inline(always)]
    fn pack(&self, matrix: &[f64], outputs: &mut [Row]) {
        for (nth, indices) in self.indices.iter().enumerate() {
            let ((row, shift), mut values) = (self.field(nth), [0.0; 32]);
            (0..32).for_each(|lane| values[lane] = matrix[usize::from(indices[lane])]);
            let lanes = outputs[row].iter_mut().zip(values);
            match self.fragment.element {
                Element::Float(format) => {
                    lanes.for_each(|(to, value)| *to |= (format.round(value, Rounding::Nearest) as u32) << shift)
                }
                Element::Integer(_) => lanes.for_each(|(to, value)| *to = value as i64 as u32),
                Element::Double => {
                    lanes.for_each(|(to, value)| *to = value.to_bits() as u32);
                    outputs[row + 1] = values.map(|value| (value.to_bits() >> 32) as u32);
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Summation {
    /// One `fma` after another, which is exact for integers.
    Chained {
        saturates: bool,
    },
    Singles,
    /// Counts the bits that differ.
    Xor,
    /// `step` products at a time, of factors in `format`.
    Aligned {
        step: usize,
        format: Format,
        result: Format,
    },
}

struct Product {
    operands: [Operands; 4],
    summation: Summation,
    /// The GPU has no instruction for these types. It sums the products from zero, and then adds the accumulator.
    is_emulated: bool,
    /// For each column of a dense A, the first tile of its row of B.
    partners: Vec<usize>,
    /// If A is sparse, which lanes of each quad say where its elements are.
    selector: Option<usize>,
}

/// The power of two that a number's exponent field stands for, or 0 for zero.
#[inline(always)]
fn scale(value: f64, format: Format) -> f64 {
    let own = f64::from_bits(value.to_bits() & 0x7ff << 52);
    if value == 0.0 { 0.0 } else { own.max(power_of_two(format.least_exponent())) }
}

/// Some neighbouring elements of a row.
type Tile = [f64; WIDTH];

/// The elements of a row of A, each with the tile of B that it multiplies.
#[inline(always)]
fn terms<'m>(a: &'m [f64], b: &'m [f64], partners: &'m [usize], column: usize) -> impl Iterator<Item = (f64, Tile)> {
    let tiles = &b.as_chunks::<WIDTH>().0[column..];
    a.iter().zip(partners).map(|(&a, &partner)| (a, tiles[partner]))
}

/// Adds one step's products to `sums`, given the scales of their factors and the factors.
#[inline(always)]
fn aligned_step(
    sums: &mut Tile,
    scales: impl Iterator<Item = (f64, Tile)>,
    factors: impl Iterator<Item = (f64, Tile)>,
    result: Format,
) {
    // Positive floats are ordered as their bits are.
    let mut largest = [0; WIDTH];
    (0..WIDTH).for_each(|n| largest[n] = scale(sums[n], result).to_bits().max(power_of_two(-133).to_bits()));
    for (a, b) in scales {
        (0..WIDTH).for_each(|n| largest[n] = largest[n].max((a * b[n]).abs().to_bits()));
    }
    let (mut units, mut totals) = ([0.0; WIDTH], [0.0; WIDTH]);
    for n in 0..WIDTH {
        // An infinite term decides the sum, whatever the unit.
        units[n] = power_of_two(25 + 1023 - (largest[n] >> 52).min(1023 + 300) as i64);
        totals[n] = (sums[n] * units[n]).trunc() + 0.0;
    }
    for (a, b) in factors {
        (0..WIDTH).for_each(|n| totals[n] += (a * b[n] * units[n]).trunc());
    }
    for n in 0..WIDTH {
        let sum = totals[n] / units[n];
        sums[n] = match result {
            F32 if sum.abs() >= power_of_two(128) => f64::INFINITY.copysign(sum),
            F32 => F32.widen(F32.round(sum, Rounding::Zero)) + 0.0,
            _ => F16.widen(F16.round(sum, Rounding::Nearest)) + 0.0,
        };
    }
}

vectorized! {
    fn multiply(product: &Product, exchange: &mut Exchange, matrices: &mut [Vec<f64>; 5]) {
        let ([a, b, c, a_scales, b_scales], [of_a, of_b, of_c, of_d]) = (matrices, &product.operands);
        of_a.unpack(&exchange.inputs, a);
        of_b.unpack(&exchange.inputs, b);
        of_c.unpack(&exchange.inputs, c);
        if let Summation::Aligned { format, .. } = product.summation {
            for (scales, values) in [(&mut *a_scales, &*a), (&mut *b_scales, &*b)] {
                scales.resize(values.len(), 0.0);
                scales.iter_mut().zip(values).for_each(|(to, &value)| *to = scale(value, format));
            }
        }
        let (depth, tiles_across) = (of_a.fragment.size().1, of_b.fragment.size().1 / WIDTH);
        let sparse = product.selector.map(|selector| {
            of_a.fragment.sparse_columns(&exchange.inputs[of_c.rows.end], selector)
        });
        for (tile, sums) in c.as_chunks_mut::<WIDTH>().0.iter_mut().enumerate() {
            let (row, column) = (tile / tiles_across * depth, tile % tiles_across);
            let partners = sparse.as_ref().map_or(&product.partners[..], |all| &all[row..row + depth]);
            let all = terms(&a[row..], b, partners, column);
            let addends = product.is_emulated.then(|| std::mem::take(sums));
            match product.summation {
                Summation::Chained { saturates } => {
                    all.for_each(|(a, b)| (0..WIDTH).for_each(|n| sums[n] = a.mul_add(b[n], sums[n])));
                    if saturates {
                        sums.iter_mut().for_each(|sum| *sum = sum.clamp(i32::MIN.into(), i32::MAX.into()));
                    }
                }
                Summation::Singles => all.for_each(|(a, b)| {
                    (0..WIDTH).for_each(|n| sums[n] = (a as f32).mul_add(b[n] as f32, sums[n] as f32).into());
                }),
                Summation::Xor => all.for_each(|(a, b)| (0..WIDTH).for_each(|n| sums[n] += (a - b[n]).abs())),
                Summation::Aligned { step, result, .. } => {
                    for (nth, partners) in partners.chunks(step).enumerate() {
                        let first = row + nth * step;
                        let scales = terms(&a_scales[first..], b_scales, partners, column);
                        aligned_step(sums, scales, terms(&a[first..], b, partners, column), result);
                    }
                }
            }
            for (sum, addend) in sums.iter_mut().zip(addends.into_iter().flatten()) {
                *sum = (*sum as f32 + addend as f32).into();
            }
        }
        of_d.pack(c, &mut exchange.outputs);
    }
}

thread_local! {
    static MATRICES: RefCell<[Vec<f64>; 5]> = RefCell::default();
}

/// The types of A, B, C and D. `wmma` on halves names only the last two.
fn elements(it: &mut Decoder) -> Result<[Element; 4]> {
    match std::iter::from_fn(|| it.take(Element::named)).collect::<Vec<_>>()[..] {
        [d, c] if it.name == "wmma" => Ok([Element::Float(F16), Element::Float(F16), c, d]),
        [d, a, b, c] if a.bits() == b.bits() => Ok([a, b, c, d]),
        _ => Err(it.unsupported()),
    }
}

fn summation(it: &mut Decoder, [a, _, c, d]: [Element; 4], shape: Shape, by_quad_pairs: bool) -> Option<Summation> {
    let aligned = |step, format, result| Some(Summation::Aligned { step, format, result });
    match (a, c, d) {
        (Element::Double, Element::Double, Element::Double) => {
            it.flag("rn");
            Some(Summation::Chained { saturates: false })
        }
        (Element::Integer(Type::Unsigned(1)), Element::Integer(S32), Element::Integer(S32)) if it.flag("popc") => {
            it.choice(&[("xor", Summation::Xor), ("and", Summation::Chained { saturates: false })])
        }
        (Element::Integer(_), Element::Integer(S32), Element::Integer(S32)) => {
            Some(Summation::Chained { saturates: it.flag("satfinite") })
        }
        (Element::Float(format), Element::Float(F16 | F32), Element::Float(result @ (F16 | F32))) => match format {
            _ if by_quad_pairs => Some(Summation::Singles),
            TF32 => aligned(if it.name == "wmma" { 4 } else { 8 }, format, result),
            F16 | BF16 => aligned(16, format, if c == Element::Float(F32) { F32 } else { result }),
            E4M3 | E5M2 => aligned(shape.k / 2, F16, result),
            _ => None,
        },
        _ => None,
    }
}

pub fn mma(it: &mut Decoder) -> Result<()> {
    super::take_sync(it)?;
    let (shape, elements, is_wmma) = (Shape::take(it)?, elements(it)?, it.name == "wmma");
    let layouts = [it.needed(|it| it.one_of(&["row", "col"]))?, it.needed(|it| it.one_of(&["row", "col"]))?];
    let by_quad_pairs = shape == Shape { m: 8, n: 8, k: 4 } && elements[0] == Element::Float(F16);
    let summation = it.needed(|it| summation(it, elements, shape, by_quad_pairs))?;
    let is_sparse = !is_wmma && it.one_of(&["sp", "sp::ordered_metadata"]).is_some();
    it.arity(if is_sparse { 6 } else { 4 })?;
    it.require(is_wmma || by_quad_pairs || layouts == ["row", "col"])?;
    it.inexact.approximate = matches!(elements[0], Element::Float(_));
    let (mut sources, mut destinations, mut operands) = (Vec::<Operand>::new(), Vec::new(), Vec::new());
    for (nth, role) in [Role::A, Role::B, Role::C, Role::C].into_iter().enumerate() {
        let (element, is_row_major) = (elements[nth], layouts.get(nth) == Some(&"row"));
        let shape = if is_sparse && role == Role::A { Shape { k: shape.k / 2, ..shape } } else { shape };
        let fragment = Fragment { role, shape, element, is_row_major, by_quad_pairs };
        let count = it.needed(|_| fragment.registers(is_wmma))?;
        if nth == 3 {
            destinations = it.vector_destination(0, count, element.register())?;
            operands.push(Operands::new(fragment, 0, &destinations));
        } else {
            let registers = it.vector_source(nth + 1, count, element.register())?;
            operands.push(Operands::new(
                fragment,
                operands.last().map_or(0, |last: &Operands| last.rows.end),
                &registers,
            ));
            sources.extend(registers);
        }
    }
    let is_emulated = by_quad_pairs || matches!(elements[0], Element::Float(E4M3 | E5M2));
    let mut selector = None;
    if is_sparse {
        selector = usize::try_from(it.immediate(5)?).ok().filter(|&nth| nth < operands[0].fragment.selectors());
        it.require(selector.is_some() && !is_emulated)?;
        sources.push(it.source(4, B32)?);
    }
    let partners = (0..shape.k).map(|k| k * operands[1].fragment.size().1 / WIDTH).collect();
    let operands = operands.try_into().map_err(|_| it.unsupported())?;
    let product = Product { operands, summation, is_emulated, partners, selector };
    super::emit(it, &destinations, &sources, move |exchange| {
        MATRICES.with_borrow_mut(|matrices| multiply(&product, exchange, matrices));
    });
    Ok(())
}
