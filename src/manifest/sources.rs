//! Checks the forms that `init` and `expect` take.

use super::ManifestFile;
use super::case::{Array, Source};
use super::names::Names;
use super::problems::Checked;
use super::python::Call;
use super::schema::Values;
use super::value::{At, Form, Plain, is_set};
use crate::data::file::DataFile;
use crate::data::random::{self, Random};
use crate::data::{Kind, Number, Scalar, shape};
use crate::expr::Target;
use crate::problem::{Problem, Span, counted};

const MAX_TEXT_PADDING: usize = 16 << 20;

/// The array that values are for.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub name: &'a str,
    pub scalar: Scalar,
    pub shape: &'a [usize],
    /// They are its initial values, and not the expected ones.
    pub is_init: bool,
}

impl<'a> Destination<'a> {
    pub fn of(array: &'a Array) -> Self {
        Self { name: &array.name, scalar: array.scalar, shape: &array.shape, is_init: true }
    }
}

/// Reads values. It needs the file for the spelling of literals and to find data files.
#[derive(Clone, Copy)]
pub struct SourceReader<'a> {
    pub file: &'a ManifestFile,
    pub names: &'a Names,
}

/// The axes of a nested list, by its first items.
fn list_shape(mut value: &Plain) -> Vec<usize> {
    let mut shape = Vec::new();
    while let Plain::List(items) = value {
        shape.push(items.len());
        let Some(first) = items.first() else { break };
        value = first;
    }
    shape
}

impl SourceReader<'_> {
    /// The shape, lanes included, that a list, text, a `.npy` file or another buffer gives.
    pub fn shape_given_by(&self, values: &At<Form<Values>>) -> Checked<Option<Vec<usize>>> {
        let of_list = |value: &Plain| Some(list_shape(value)).filter(|shape| !shape.is_empty());
        Ok(match &values.value {
            Form::Plain(value) => of_list(value),
            Form::Table(table) if let Some(text) = &table.text => Some(vec![self.names.text_at(text)?.len()]),
            Form::Table(table) => match (&table.file, &table.bits, &table.same_as) {
                (Some(name), ..) => self.data_file(name)?.header.map(|header| header.shape),
                (_, Some(bits), _) => of_list(bits),
                (.., Some(name)) => self.names.arrays.get(&*self.names.text_at(name)?).map(|it| it.shape.clone()),
                _ => None,
            },
        })
    }

    /// One number as a word of `scalar`. A literal must fit the type, where a computed integer wraps.
    pub fn word(&self, value: &Plain, span: &Span, scalar: Scalar) -> Checked<u64> {
        let store = |number: Number, spelling| number.store(scalar, spelling).map_err(|why| Problem::new(span, why));
        let Plain::Text(text) = value else {
            return store(self.names.number(value, span)?, self.file.text.get(span.clone()).unwrap_or_default());
        };
        let text = self.names.text(text, span)?;
        let parameter = self.names.parameters.get(text.trim()).map(|parameter| parameter.text.as_str());
        let spelling = parameter.unwrap_or(&text);
        match Number::parse(spelling) {
            Some(literal) => store(literal, spelling),
            None => match self.names.number(value, span)? {
                number if scalar.is_float() => Ok(number.real().to_bits()),
                number => number
                    .whole()
                    .filter(|whole| whole.abs() < 1 << 64)
                    .map_or_else(|| store(number, ""), |whole| Ok(whole as u64)),
            },
        }
    }

    /// Like `word`, but a computed value must fit the type too.
    pub fn word_in_range(&self, value: &At<Plain>, scalar: Scalar) -> Checked<u64> {
        let word = self.word(value, &value.span, scalar)?;
        let number = if scalar.is_float() {
            Number::Real(f64::from_bits(word))
        } else {
            self.names.number(value, &value.span)?
        };
        number.store(scalar, "").map_err(|why| Problem::new(&value.span, why))
    }

    /// The items of a nested list as dense bytes, in order.
    pub fn list(&self, value: &Plain, span: &Span, scalar: Scalar) -> Checked<Vec<u8>> {
        let mut words = Vec::new();
        self.flatten(value, span, &list_shape(value), scalar, &mut words)?;
        Ok(scalar.to_bytes(&words))
    }

    fn flatten(
        &self,
        value: &Plain,
        span: &Span,
        shape: &[usize],
        scalar: Scalar,
        words: &mut Vec<u64>,
    ) -> Checked<()> {
        match (value, shape) {
            (Plain::List(items), [len, rest @ ..]) if items.len() == *len => {
                items.iter().try_for_each(|item| self.flatten(item, &item.span, rest, scalar, words))
            }
            (_, [len, ..]) => Err(Problem::new(span, format!("expected a list of {len}, like the first of its kind"))),
            (_, []) => self.word(value, span, scalar).map(|word| words.push(word)),
        }
    }

    /// `same_as` is not a source, and the caller has dealt with it where it is allowed.
    pub fn source(&self, values: &At<Form<Values>>, to: Destination) -> Checked<Source> {
        match &values.value {
            Form::Plain(value) => self.plain_source(value, &values.span, to),
            Form::Table(table) => self.table_source(table, &values.span, to),
        }
    }

    fn plain_source(&self, value: &Plain, span: &Span, to: Destination) -> Checked<Source> {
        match value {
            Plain::Text(text) if Number::parse(&self.names.text(text, span)?).is_none() => {
                let target = if to.scalar.is_float() { Target::Real } else { Target::Integer };
                return self.names.program(text, span, to.shape, target).map(Source::Expression);
            }
            Plain::List(_) => fits(&list_shape(value), "the list", span, to)?,
            _ => {}
        }
        self.list(value, span, to.scalar).map(Source::Cycle)
    }

    fn table_source(&self, table: &Values, span: &Span, to: Destination) -> Checked<Source> {
        let problem = |message: &str| Problem::new(span, message);
        let seed = match &table.seed {
            Some(seed) if table.random.is_some() || table.normal.is_some() => {
                self.names.integer(seed, &seed.span)? as u64
            }
            Some(seed) => return Err(Problem::new(&seed.span, "only `random` and `normal` take a `seed`")),
            None => random::seed_of(to.name),
        };
        let pair = |value: &At<Plain>, meaning: &str| match value.value.items(&value.span)[..] {
            [(a, a_span), (b, b_span)] => Ok((self.names.number(a, a_span)?, self.names.number(b, b_span)?)),
            _ => Err(Problem::new(&value.span, format!("expected two numbers, {meaning}"))),
        };
        let Values { repeat, random, normal, special, text, file, python, bits, same_as, seed: _ } = table;
        // Beside `file` or `python`, `bits` is a flag and no source of its own.
        let flag = bits.as_ref().and_then(|bits| if let Plain::Bool(flag) = bits.value { Some(flag) } else { None });
        let bits = bits.as_ref().filter(|_| flag.is_none());
        let given = [
            repeat.is_some(),
            random.is_some(),
            normal.is_some(),
            special.is_some(),
            text.is_some(),
            file.is_some(),
            python.is_some(),
            bits.is_some(),
            same_as.is_some(),
        ];
        let none_or_several = || {
            problem(
                "expected one of `repeat`, `random`, `normal`, `special = true`, `text`, `bits`, `file`, `python`, `same_as`",
            )
        };
        if given.into_iter().filter(|&given| given).count() != 1
            || (flag.is_some() && file.is_none() && python.is_none())
        {
            return Err(none_or_several());
        }
        if let Some(pattern) = repeat {
            let bytes = self.list(pattern, &pattern.span, to.scalar)?;
            if bytes.is_empty() { Err(problem("the pattern to repeat is empty")) } else { Ok(Source::Cycle(bytes)) }
        } else if let Some(range) = random {
            let (low, high) = pair(range, "[low, high]")?;
            Random::uniform(to.scalar, seed, low, high).map(Source::Random).map_err(|why| problem(&why))
        } else if let Some(moments) = normal {
            let (mean, sd) = pair(moments, "[mean, standard deviation]")?;
            Random::normal(to.scalar, seed, mean.real(), sd.real()).map(Source::Random).map_err(|why| problem(&why))
        } else if is_set(special) {
            Ok(Source::Cycle(to.scalar.special_values()))
        } else if let Some(text) = text {
            self.text_source(text, to)
        } else if let Some(name) = file {
            self.file_source(name, flag == Some(true), to)
        } else if let Some(name) = python {
            Call::read(name, flag == Some(true), to.is_init, self.file, self.names).map(Source::Python)
        } else if let Some(bits) = bits {
            match self.plain_source(bits, &bits.span, Destination { scalar: to.scalar.bits(), ..to })? {
                Source::Expression(program) => Ok(Source::Bits(program)),
                literal => Ok(literal),
            }
        } else if same_as.is_some() {
            Err(problem("`same_as` is for `expect`; write \"other[i]\" to start as another buffer does"))
        } else {
            Err(none_or_several())
        }
    }

    /// As in C, zeros fill the rest of the array.
    fn text_source(&self, text: &At<String>, to: Destination) -> Checked<Source> {
        let mut bytes = self.names.text_at(text)?.into_owned().into_bytes();
        let (name, room) = (to.name, shape::count(to.shape));
        let fault = if !matches!(to.scalar, Scalar::U8 | Scalar::I8) {
            format!("`text` is for u8 and i8, and `{name}` holds {}", to.scalar)
        } else if bytes.len() > room {
            format!("the text has {}, but `{name}` has {room}", counted(bytes.len(), "byte"))
        } else if room - bytes.len() > MAX_TEXT_PADDING {
            "the zeros after this text are past the limit of 16 MiB; use a `file`".into()
        } else {
            bytes.resize(room, 0);
            return Ok(Source::Cycle(bytes));
        };
        Err(Problem::new(&text.span, fault))
    }

    fn data_file(&self, name: &At<String>) -> Checked<DataFile> {
        let path = self.file.find(&self.names.text_at(name)?, &name.span)?;
        DataFile::open(&path).map_err(|why| Problem::new(&name.span, format!("cannot read {}: {why}", path.display())))
    }

    fn file_source(&self, name: &At<String>, as_bits: bool, to: Destination) -> Checked<Source> {
        let file = self.data_file(name)?;
        let problem = |why: String| Problem::new(&name.span, format!("{}: {why}", file.path.display()));
        let mut stored_as = to.scalar;
        if let Some(header) = &file.header {
            fits(&header.shape, "the file", &name.span, to)?;
            let (theirs, ours) = (header.scalar, to.scalar);
            if header.opaque && !as_bits && !is_saved_as_raw_bytes(ours, theirs) {
                let likely = match theirs {
                    Scalar::U16 => "bf16",
                    Scalar::U8 => "an 8-bit float",
                    _ => theirs.name(),
                };
                return Err(problem(format!(
                    "it holds a type that numpy lacks, such as {likely}, not {ours}; `bits = true` takes its bits as they are"
                )));
            } else if as_bits || header.opaque {
                if theirs.size() != ours.size() {
                    return Err(problem(format!(
                        "its values have {} bytes, so they are no bits of {ours}",
                        theirs.size()
                    )));
                }
            } else if (theirs.kind() == Kind::Real) == ours.is_float() {
                stored_as = theirs;
            } else {
                return Err(problem(format!(
                    "it holds {theirs}, not {ours}; `bits = true` takes its bits as they are"
                )));
            }
        }
        file.check_length(stored_as, shape::count(to.shape)).map_err(|why| problem(why.to_string()))?;
        Ok(Source::File { file, stored_as, span: name.span.clone() })
    }
}

/// Whether numpy saves `ours` as the opaque values of a file whose header gives `theirs`.
fn is_saved_as_raw_bytes(ours: Scalar, theirs: Scalar) -> bool {
    matches!((ours, theirs), (Scalar::Bf16, Scalar::U16) | (Scalar::F8e4m3 | Scalar::F8e5m2, Scalar::U8))
        || (ours == theirs && ours.is_float())
}

pub fn fits(given: &[usize], what: &str, span: &Span, to: Destination) -> Checked<()> {
    if shape::compatible(given, to.shape) {
        return Ok(());
    }
    let describe = |shape: &[usize]| match shape {
        [len] => counted(*len, "value"),
        _ => format!("the shape {shape:?}"),
    };
    Err(Problem::new(span, format!("{what} has {}, but `{}` has {}", describe(given), to.name, describe(to.shape))))
}
