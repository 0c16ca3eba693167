//! A JSON reader that hands out slices of its input.
//!
//! Nine tenths of a history is snapshots that replay ignores, so the cost of skipping a value is
//! the cost of replay. This checks the whole grammar as it skips, and finds the end of a string
//! 32 bytes at a time.

use std::borrow::Cow;

use wide::u8x16;

use super::Error;

const MAX_DEPTH: u32 = 256;

/// Any JSON value but `null`, as its text. Events that we do not know may reuse a field's name
/// for another type, so a field is interpreted only when it is used.
#[derive(Clone, Copy, Default)]
pub(super) struct Field<'a>(Option<&'a str>);

impl<'a> Field<'a> {
    pub fn json(self) -> Option<&'a str> {
        self.0
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    pub fn text(self) -> Option<Cow<'a, str>> {
        let json = self.0?;
        let inner = json.strip_prefix('"')?.strip_suffix('"')?;
        if inner
            .bytes()
            .fold(false, |found, byte| found | (byte == b'\\'))
        {
            serde_json::from_str(json).ok().map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    pub fn is(self, text: &str) -> bool {
        self.text().is_some_and(|own| own == text)
    }

    pub fn number<T: std::str::FromStr>(self) -> Option<T> {
        self.0?.parse().ok()
    }

    /// A member of this field, if it is an object.
    pub fn member(self, name: &str) -> Self {
        let mut found = Self::default();
        let read = Reader::new(self.0.unwrap_or("null")).members(|reader, key| {
            let value = reader.field()?;
            found = if key == name { value } else { found };
            Ok(())
        });
        read.map_or(Self::default(), |()| found)
    }
}

pub(super) struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    #[cold]
    fn expected(&self, what: &str) -> Error {
        Error::Malformed(format!("expected {what} at byte {}", self.at))
    }

    /// The first byte of the next token; 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        let (byte, at) = token(self.text.as_bytes(), self.at);
        self.at = at;
        byte
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    pub fn end(&mut self) -> Result<(), Error> {
        self.peek();
        match self.at == self.text.len() {
            true => Ok(()),
            false => Err(self.expected("the end")),
        }
    }

    #[inline(always)]
    pub fn skip(&mut self) -> Result<(), Error> {
        match value_end(self.text.as_bytes(), self.at, MAX_DEPTH) {
            Some(end) => self.at = end,
            None => return Err(self.expected("a JSON value of at most 256 levels")),
        }
        Ok(())
    }

    #[inline]
    pub fn field(&mut self) -> Result<Field<'a>, Error> {
        let (first, start) = (self.peek(), self.at);
        self.skip()?;
        let json = self.text.get(start..self.at);
        Ok(Field(json.filter(|_| first != b'n')))
    }

    /// Call `each` at every item of a list. It must read the item.
    pub fn items(
        &mut self,
        mut each: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.eat(b'[') {
            return Err(self.expected("a list"));
        }
        let mut more = !self.eat(b']');
        while more {
            each(self)?;
            more = self.eat(b',');
            if !more && !self.eat(b']') {
                return Err(self.expected("`,` or `]`"));
            }
        }
        Ok(())
    }

    /// Call `each` with every key of an object. It must read the value.
    /// `null` counts as an empty object, and so does `[]`, which is how PHP writes one.
    #[inline(always)]
    pub fn members(
        &mut self,
        mut each: impl FnMut(&mut Self, &str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.eat(b'{') {
            return match self.peek() {
                b'n' => self.skip(),
                b'[' => self.items(|reader| Err(reader.expected("an object, not a list,"))),
                _ => Err(self.expected("an object")),
            };
        }
        let mut more = !self.eat(b'}');
        while more {
            let Some(key) = self.key() else {
                return Err(self.expected("a key and `:`"));
            };
            each(self, &key)?;
            more = self.eat(b',');
            if !more && !self.eat(b'}') {
                return Err(self.expected("`,` or `}`"));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn key(&mut self) -> Option<Cow<'a, str>> {
        if !self.eat(b'"') {
            return None;
        }
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let stop = next_special(bytes, start);
        let key = if bytes.get(stop) == Some(&b'"') {
            self.at = stop + 1;
            Cow::Borrowed(self.text.get(start..stop)?)
        } else {
            self.at = escaped_string_end(bytes, stop)?;
            Field(self.text.get(start - 1..self.at))
                .text()
                .unwrap_or_default()
        };
        self.eat(b':').then_some(key)
    }
}

/// The next byte that is not white space, or 0, and its offset.
#[inline(always)]
fn token(bytes: &[u8], mut at: usize) -> (u8, usize) {
    loop {
        match bytes.get(at) {
            Some(&byte) if byte > b' ' => return (byte, at),
            Some(b' ' | b'\n' | b'\r' | b'\t') => at += 1,
            _ => return (0, at),
        }
    }
}

/// The offset of the next quote, backslash or control character, or else the length.
#[inline(always)]
fn next_special(bytes: &[u8], mut at: usize) -> usize {
    let mask = |half: &[u8; 16]| {
        let half = u8x16::from(*half);
        let is_control = half.min(u8x16::splat(0x1f)).simd_eq(half);
        (half.simd_eq(u8x16::splat(b'"')) | half.simd_eq(u8x16::splat(b'\\')) | is_control)
            .to_bitmask()
    };
    while let Some(([low, high], _)) = bytes.get(at..at + 32).map(<[u8]>::as_chunks) {
        let found = mask(low) | mask(high) << 16;
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 32;
    }
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | 0..0x20);
    let found = bytes.iter().skip(at).position(is_special);
    found.map_or(bytes.len(), |offset| at + offset)
}

/// The offset behind the string whose content starts at `at`.
#[inline(always)]
fn string_end(bytes: &[u8], at: usize) -> Option<usize> {
    let stop = next_special(bytes, at);
    match bytes.get(stop) {
        Some(b'"') => Some(stop + 1),
        _ => escaped_string_end(bytes, stop),
    }
}

#[inline(never)]
fn escaped_string_end(bytes: &[u8], mut stop: usize) -> Option<usize> {
    loop {
        let length = match bytes.get(stop..)? {
            [b'"', ..] => return Some(stop + 1),
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            [b'\\', escaped, ..] if br#""\/bfnrt"#.contains(escaped) => 2,
            _ => return None,
        };
        stop = next_special(bytes, stop + length);
    }
}

fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |from: usize| {
        let rest = bytes.get(from..)?.iter();
        let count = rest.take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    let mut at = start + usize::from(bytes.get(start) == Some(&b'-'));
    at = match bytes.get(at)? {
        b'0' => at + 1,
        _ => digits(at)?,
    };
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        at = digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

/// The offset behind the value at or after `at`, or `None` if there is no valid one.
#[inline(always)]
fn value_end(bytes: &[u8], at: usize, depth: u32) -> Option<usize> {
    match token(bytes, at) {
        (b'"', at) => string_end(bytes, at + 1),
        (first, at) => other_value_end(bytes, first, at, depth),
    }
}

fn other_value_end(bytes: &[u8], first: u8, start: usize, depth: u32) -> Option<usize> {
    let word = |word: &[u8]| (bytes.get(start..)?.starts_with(word)).then(|| start + word.len());
    let closer = match first {
        b'{' => b'}',
        b'[' => b']',
        b'n' => return word(b"null"),
        b't' => return word(b"true"),
        b'f' => return word(b"false"),
        _ => return number_end(bytes, start),
    };
    let depth = depth.checked_sub(1)?;
    let mut at = start + 1;
    if let (byte, end) = token(bytes, at)
        && byte == closer
    {
        return Some(end + 1);
    }
    loop {
        if closer == b'}' {
            let (b'"', key) = token(bytes, at) else {
                return None;
            };
            let (b':', colon) = token(bytes, string_end(bytes, key + 1)?) else {
                return None;
            };
            at = colon + 1;
        }
        match token(bytes, value_end(bytes, at, depth)?) {
            (b',', comma) => at = comma + 1,
            (byte, end) => return (byte == closer).then_some(end + 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    fn accepts(text: &str) -> bool {
        let mut reader = Reader::new(text);
        reader.skip().and_then(|()| reader.end()).is_ok()
    }

    #[test]
    fn agrees_with_serde_json_on_every_edit_of_a_document() {
        let sound = r#" {"a": [0, -1.5e+3, 20E2, true, false, null, {}, []],
            "long enough to span more than one block": "é \"q\" \\ \/ \n \u00e9, and then some"} "#;
        assert!(accepts(sound));
        for (at, old) in sound.char_indices() {
            let (before, after) = (&sound[..at], &sound[at + old.len_utf8()..]);
            let replaced = "\"\\{}[],:0-+.eux \n\0"
                .chars()
                .map(|new| format!("{before}{new}{after}"));
            for text in replaced.chain([before.into(), format!("{before}{after}")]) {
                let expected = serde_json::from_str::<&RawValue>(&text).is_ok();
                assert_eq!(accepts(&text), expected, "{text}");
            }
        }
    }

    #[test]
    fn keys_and_text_are_unescaped() {
        let object = Reader::new(r#"{"\u0061": "x\/y"}"#).field().unwrap();
        assert_eq!(object.member("a").text().unwrap(), "x/y");
    }
}
