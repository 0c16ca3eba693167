//! The buffer that holds a frame during a call, kept for the next one.

use std::cell::Cell;

/// A larger buffer is freed, so that one big payload does not stay with its thread for good.
const KEEP_UP_TO: usize = 1 << 20;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A call made while the buffer is out, say by a `list` subclass, just gets an empty one.
#[inline]
pub fn take() -> Vec<u8> {
    BUFFER.try_with(Cell::take).unwrap_or_default()
}

#[inline]
pub fn give_back(buffer: Vec<u8>) {
    if buffer.capacity() <= KEEP_UP_TO {
        let _ = BUFFER.try_with(|slot| slot.set(buffer));
    }
}
