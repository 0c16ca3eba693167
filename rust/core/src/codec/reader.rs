//! Reads a frame into whatever a [`Builder`] makes of it.
//!
//! Open containers wait on the heap, so the depth of a value costs no call stack.

use std::mem;

use super::schema::branch;
use super::{DecodeError, Fault, HEADER, MAX_DEPTH};

/// Makes values out of the pieces of a datum.
///
/// Text arrives unchecked, since making a string usually validates it anyway: a builder answers
/// [`Fault::InvalidUtf8`] where it is not UTF-8.
pub trait Builder {
    type Value;
    type Key;
    type Array;
    type Map;

    fn null(&mut self) -> Self::Value;
    fn boolean(&mut self, value: bool) -> Self::Value;
    fn long(&mut self, value: i64) -> Result<Self::Value, Fault>;
    fn double(&mut self, value: f64) -> Result<Self::Value, Fault>;
    fn bytes(&mut self, value: &[u8]) -> Result<Self::Value, Fault>;
    fn string(&mut self, utf8: &[u8]) -> Result<Self::Value, Fault>;
    fn key(&mut self, utf8: &[u8]) -> Result<Self::Key, Fault>;

    /// At least `count` items are pushed before the array is finished.
    fn array(&mut self, count: usize) -> Result<Self::Array, Fault>;
    fn push(&mut self, array: &mut Self::Array, item: Self::Value) -> Result<(), Fault>;
    fn finish_array(&mut self, array: Self::Array) -> Self::Value;

    fn map(&mut self) -> Result<Self::Map, Fault>;
    fn insert(
        &mut self,
        map: &mut Self::Map,
        key: Self::Key,
        value: Self::Value,
    ) -> Result<(), Fault>;
    fn finish_map(&mut self, map: Self::Map) -> Self::Value;
}

/// Builds the one value that `frame` holds.
#[inline]
pub fn read<B: Builder>(frame: &[u8], builder: &mut B) -> Result<B::Value, DecodeError> {
    let Some(rest) = frame.strip_prefix(&HEADER) else {
        return Err(match frame.first_chunk::<10>() {
            Some(&[0xC3, 0x01, ref fingerprint @ ..]) => DecodeError::UnknownSchema {
                fingerprint: *fingerprint,
            },
            _ => DecodeError::NoHeader,
        });
    };
    let mut input = Input {
        rest,
        left_at_mark: rest.len(),
        owed: 0,
    };
    let outcome = datum(&mut input, builder).and_then(|value| {
        input.mark();
        if input.rest.is_empty() {
            Ok(value)
        } else {
            Err(Fault::TrailingBytes)
        }
    });
    outcome.map_err(|fault| DecodeError::Datum {
        fault,
        offset: frame.len() - input.left_at_mark,
    })
}

/// A container that waits for a nested one, with the items left in its current block.
enum Parent<B: Builder> {
    Array(B::Array, usize),
    Map(B::Map, usize, B::Key),
}

enum Piece<B: Builder> {
    Value(B::Value),
    Array,
    Map,
}

/// What the loop in [`datum`] does next.
enum Step<B: Builder> {
    Enter(Piece<B>),
    FillArray(B::Array, usize),
    FillMap(B::Map, usize),
}

#[inline(always)]
fn datum<B: Builder>(input: &mut Input<'_>, builder: &mut B) -> Result<B::Value, Fault> {
    let mut parents: Vec<Parent<B>> = Vec::new();
    let mut step = Step::Enter(piece(input, builder)?);
    loop {
        step = match step {
            Step::Enter(Piece::Value(value)) => match parents.pop() {
                None => return Ok(value),
                Some(Parent::Array(mut array, left)) => {
                    input.owed -= left;
                    builder.push(&mut array, value)?;
                    Step::FillArray(array, left)
                }
                Some(Parent::Map(mut map, left, key)) => {
                    input.owed -= left;
                    builder.insert(&mut map, key, value)?;
                    Step::FillMap(map, left)
                }
            },
            Step::Enter(_) if parents.len() == MAX_DEPTH => return Err(Fault::TooDeep),
            Step::Enter(Piece::Array) => match input.block()? {
                0 => {
                    let array = builder.array(0)?;
                    Step::Enter(Piece::Value(builder.finish_array(array)))
                }
                count => Step::FillArray(builder.array(count)?, count),
            },
            Step::Enter(Piece::Map) => match (input.block()?, builder.map()?) {
                (0, map) => Step::Enter(Piece::Value(builder.finish_map(map))),
                (count, map) => Step::FillMap(map, count),
            },
            Step::FillArray(mut array, mut left) => loop {
                if !input.next_item(&mut left)? {
                    break Step::Enter(Piece::Value(builder.finish_array(array)));
                }
                match piece(input, builder)? {
                    Piece::Value(item) => builder.push(&mut array, item)?,
                    nested => {
                        input.owed += left;
                        parents.push(Parent::Array(array, left));
                        break Step::Enter(nested);
                    }
                }
            },
            Step::FillMap(mut map, mut left) => loop {
                if !input.next_item(&mut left)? {
                    break Step::Enter(Piece::Value(builder.finish_map(map)));
                }
                input.mark();
                let key = builder.key(input.sized()?)?;
                match piece(input, builder)? {
                    Piece::Value(value) => builder.insert(&mut map, key, value)?,
                    nested => {
                        input.owed += left;
                        parents.push(Parent::Map(map, left, key));
                        break Step::Enter(nested);
                    }
                }
            },
        }
    }
}

#[inline(always)]
fn piece<B: Builder>(input: &mut Input<'_>, builder: &mut B) -> Result<Piece<B>, Fault> {
    input.mark();
    Ok(Piece::Value(match input.long()? {
        branch::NULL => builder.null(),
        branch::BOOLEAN => match input.fixed()? {
            [0] => builder.boolean(false),
            [1] => builder.boolean(true),
            _ => return Err(Fault::InvalidBoolean),
        },
        branch::LONG => builder.long(input.long()?)?,
        branch::DOUBLE => match f64::from_le_bytes(input.fixed()?) {
            value if value.is_finite() => builder.double(value)?,
            _ => return Err(Fault::NonFinite),
        },
        branch::BYTES => builder.bytes(input.sized()?)?,
        branch::STRING => builder.string(input.sized()?)?,
        branch::ARRAY => return Ok(Piece::Array),
        branch::MAP => return Ok(Piece::Map),
        _ => return Err(Fault::UnknownBranch),
    }))
}

struct Input<'a> {
    rest: &'a [u8],
    /// Where the piece being read starts, counted from the end. Errors point there.
    left_at_mark: usize,
    /// Items that the enclosing containers have announced and that are still to come.
    owed: usize,
}

impl<'a> Input<'a> {
    #[inline(always)]
    fn mark(&mut self) {
        self.left_at_mark = self.rest.len();
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Fault::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    fn long(&mut self) -> Result<i64, Fault> {
        let [mut byte] = self.fixed()?;
        let mut zigzag = u64::from(byte & 0x7F);
        let mut shift = 7;
        while byte >= 0x80 {
            [byte] = self.fixed()?;
            if shift == 63 && byte > 1 {
                return Err(Fault::InvalidVarint);
            }
            zigzag |= u64::from(byte & 0x7F) << shift;
            shift += 7;
        }
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    #[inline(always)]
    fn sized(&mut self) -> Result<&'a [u8], Fault> {
        let len = usize::try_from(self.long()?).map_err(|_| Fault::ImpossibleLength)?;
        let (bytes, rest) = self
            .rest
            .split_at_checked(len)
            .ok_or(Fault::ImpossibleLength)?;
        self.rest = rest;
        Ok(bytes)
    }

    /// Opens a block and gives its count, which is 0 at the end of a container.
    ///
    /// Every item takes a byte. Counting what the enclosing containers are owed stops nested
    /// blocks from each claiming the same bytes, so allocation stays in proportion to the input.
    #[inline(always)]
    fn block(&mut self) -> Result<usize, Fault> {
        self.mark();
        let count = self.long()?;
        if count < 0 {
            self.long()?; // The block's size in bytes, of use only to a reader that skips.
        }
        let room = self.rest.len().saturating_sub(self.owed);
        usize::try_from(count.unsigned_abs())
            .ok()
            .filter(|&count| count <= room)
            .ok_or(Fault::ImpossibleLength)
    }

    /// Counts off one item of a container, or says that the container has ended.
    #[inline(always)]
    fn next_item(&mut self, left: &mut usize) -> Result<bool, Fault> {
        if *left == 0 {
            *left = self.block()?;
        }
        Ok(mem::replace(left, left.saturating_sub(1)) != 0)
    }
}
