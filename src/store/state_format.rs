//! The storage format of an operation's state: MessagePack, with fields by position and variants by name.
//!
//! A payment's state is written three times. As JSON it would be a third of all bytes that Postgres writes.
//!
//! | Version | Written by | Bytes |
//! |---|---|---|
//! | 1 | 0.1.0 | The array of [`StoredState`], without a version byte |
//! | 2 | Later releases | The byte `0x02`, then the same array |
//!
//! Appending a field to any struct in [`layout`] needs no new version. The previous release skips the field, and drops
//! it when it rewrites the state, so the field must be safe to reset to its default during a rolling upgrade. Any other
//! change needs a new version, which the previous release refuses to decode.

mod conversions;
mod extensible;
mod layout;
#[cfg(test)]
mod tests;

use extensible::Extensible;
use layout::StoredState;

use super::{Error, Result};
use crate::domain::StateSnapshot;

const FORMAT_VERSION: u8 = 2;
/// The lowest byte that can start a MessagePack array, as version 1 does. Version bytes are below it.
const MIN_ARRAY_MARKER: u8 = 0x90;
/// Large enough for a typical state, so that the buffer is allocated once.
const INITIAL_CAPACITY: usize = 256;

pub fn encode_state(snapshot: StateSnapshot) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(INITIAL_CAPACITY);
    bytes.push(FORMAT_VERSION);
    rmp_serde::encode::write(&mut bytes, &StoredState::from(snapshot))
        .map_err(|cause| Error::Fatal(format!("cannot encode `state`: {cause}")))?;
    Ok(bytes)
}

pub fn decode_state(bytes: &[u8]) -> Result<StateSnapshot> {
    let array = match bytes {
        [FORMAT_VERSION, array @ ..] => array,
        [version @ ..MIN_ARRAY_MARKER, ..] => {
            return Err(Error::Fatal(format!(
                "cannot decode `state`: its format version is {version}, and this release reads 1 to {FORMAT_VERSION}"
            )));
        }
        version_1 => version_1,
    };
    let Extensible::<StoredState>(state) =
        rmp_serde::from_slice(array).map_err(|cause| Error::Fatal(format!("cannot decode `state`: {cause}")))?;
    Ok(state.into())
}
