//! Writes a frame, one piece at a time.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::HEADER;
use super::schema::branch;

/// Why a frame cannot grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    TooLarge,
    OutOfMemory,
}

/// The most that a piece takes besides its text or bytes: a tag and a varint.
const PIECE: usize = 11;
const SLACK: usize = 4096;

/// A frame under construction. The caller keeps counts and items in step.
pub struct Writer {
    frame: Vec<u8>,
    max_size: usize,
}

impl Writer {
    /// Starts a frame of at most `max_size` bytes, in the allocation of `buffer`.
    #[inline]
    pub fn new(mut buffer: Vec<u8>, max_size: usize) -> Self {
        buffer.clear();
        buffer.extend_from_slice(&HEADER);
        Self {
            frame: buffer,
            max_size,
        }
    }

    #[inline]
    pub fn finish(self) -> Result<Vec<u8>, Overflow> {
        if self.frame.len() > self.max_size {
            Err(Overflow::TooLarge)
        } else {
            Ok(self.frame)
        }
    }

    #[inline(always)]
    pub fn null(&mut self) -> Result<(), Overflow> {
        self.piece(Some(branch::NULL), None, &[])
    }

    #[inline(always)]
    pub fn boolean(&mut self, value: bool) -> Result<(), Overflow> {
        self.piece(Some(branch::BOOLEAN), None, &[u8::from(value)])
    }

    #[inline(always)]
    pub fn long(&mut self, value: i64) -> Result<(), Overflow> {
        self.piece(Some(branch::LONG), Some(value), &[])
    }

    /// The caller has checked that `value` is finite.
    #[inline(always)]
    pub fn double(&mut self, value: f64) -> Result<(), Overflow> {
        self.piece(Some(branch::DOUBLE), None, &value.to_le_bytes())
    }

    #[inline(always)]
    pub fn bytes(&mut self, value: &[u8]) -> Result<(), Overflow> {
        self.piece(Some(branch::BYTES), Some(value.len() as i64), value)
    }

    #[inline(always)]
    pub fn string(&mut self, value: &str) -> Result<(), Overflow> {
        self.piece(
            Some(branch::STRING),
            Some(value.len() as i64),
            value.as_bytes(),
        )
    }

    /// A string whose `len` bytes of UTF-8 are written by `fill`.
    ///
    /// # Safety
    /// `fill` initialises all of its slice.
    pub unsafe fn string_in_place(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [MaybeUninit<u8>]),
    ) -> Result<(), Overflow> {
        self.piece(Some(branch::STRING), Some(len as i64), &[])?;
        self.reserve(len)?;
        fill(&mut self.frame.spare_capacity_mut()[..len]);
        // SAFETY: as the caller promises.
        unsafe { self.frame.set_len(self.frame.len() + len) };
        Ok(())
    }

    #[inline(always)]
    pub fn key(&mut self, key: &str) -> Result<(), Overflow> {
        self.piece(None, Some(key.len() as i64), key.as_bytes())
    }

    /// Unless `count` is 0, that many items follow, and then [`Self::end`].
    #[inline(always)]
    pub fn array(&mut self, count: usize) -> Result<(), Overflow> {
        self.piece(Some(branch::ARRAY), Some(count as i64), &[])
    }

    /// Unless `count` is 0, that many keys and values follow, and then [`Self::end`].
    #[inline(always)]
    pub fn map(&mut self, count: usize) -> Result<(), Overflow> {
        self.piece(Some(branch::MAP), Some(count as i64), &[])
    }

    #[inline(always)]
    pub fn end(&mut self) -> Result<(), Overflow> {
        self.piece(None, Some(0), &[])
    }

    /// The number of bytes written so far.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.frame.len()
    }

    /// Writes again what stands between two earlier positions.
    pub fn repeat(&mut self, written: Range<usize>) -> Result<(), Overflow> {
        self.reserve(written.len())?;
        self.frame.extend_from_within(written);
        Ok(())
    }

    #[inline(always)]
    fn piece(
        &mut self,
        branch: Option<i64>,
        number: Option<i64>,
        body: &[u8],
    ) -> Result<(), Overflow> {
        self.reserve(body.len())?;
        // SAFETY: the spare capacity holds a tag, a varint of at most ten bytes and the body, and
        // the new length covers exactly the bytes written.
        unsafe {
            let start = self.frame.as_mut_ptr();
            let mut len = self.frame.len();
            if let Some(branch) = branch {
                start.add(len).write(branch as u8 * 2);
                len += 1;
            }
            if let Some(number) = number {
                let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
                while zigzag >= 0x80 {
                    start.add(len).write(zigzag as u8 | 0x80);
                    len += 1;
                    zigzag >>= 7;
                }
                start.add(len).write(zigzag as u8);
                len += 1;
            }
            start
                .add(len)
                .copy_from_nonoverlapping(body.as_ptr(), body.len());
            self.frame.set_len(len + body.len());
        }
        Ok(())
    }

    #[inline(always)]
    fn reserve(&mut self, body: usize) -> Result<(), Overflow> {
        if self.frame.capacity() - self.frame.len() < PIECE + body {
            self.grow(body)
        } else {
            Ok(())
        }
    }

    /// The limit is checked here and in [`Self::finish`], which keeps it off the hot path.
    #[cold]
    fn grow(&mut self, body: usize) -> Result<(), Overflow> {
        let len = self.frame.len();
        if len + body > self.max_size {
            return Err(Overflow::TooLarge);
        }
        let doubled = self.frame.capacity() * 2;
        // After a large body, the small pieces that tend to follow should not move it again.
        let capacity = doubled.max(len + body + SLACK).min(self.max_size) + PIECE;
        self.frame
            .try_reserve_exact(capacity - len)
            .map_err(|_| Overflow::OutOfMemory)
    }
}
