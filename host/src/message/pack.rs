//! Writes a short record in the postcard encoding, for the two that are written for every message.
//! Postcard itself takes several times as long, as it copies each number twice.

const MAX_BYTES: usize = 64;

/// Fields must come to at most [`MAX_BYTES`].
pub struct Packer<'a> {
    room: &'a mut [u8; MAX_BYTES],
    len: usize,
}

impl Packer<'_> {
    /// Appends the fields that `write` gives.
    #[inline(always)]
    pub fn append(out: &mut Vec<u8>, write: impl FnOnce(&mut Packer<'_>)) {
        let start = out.len();
        out.extend_from_slice(&[0; MAX_BYTES]);
        let mut packer = Packer { room: out.last_chunk_mut().expect("room was made"), len: 0 };
        write(&mut packer);
        let end = start + packer.len;
        out.truncate(end);
    }

    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self, bytes: [u8; N]) -> &mut Self {
        self.room[self.len..][..N].copy_from_slice(&bytes);
        self.len += N;
        self
    }

    #[inline(always)]
    pub fn unsigned(&mut self, number: impl Into<u64>) -> &mut Self {
        let mut number = number.into();
        while number >= 0x80 {
            self.fixed([number as u8 | 0x80]);
            number >>= 7;
        }
        self.fixed([number as u8])
    }

    #[inline(always)]
    pub fn signed(&mut self, number: i64) -> &mut Self {
        self.unsigned((number << 1 ^ number >> 63).cast_unsigned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_what_postcard_does() {
        for bits in (0..64).flat_map(|shift| [1 << shift, (1 << shift) - 1, u64::MAX << shift]) {
            let (signed, mut packed) = (bits.cast_signed(), Vec::new());
            Packer::append(&mut packed, |it| _ = it.unsigned(bits).fixed([7, 200]).signed(signed));
            assert_eq!(packed, postcard::to_stdvec(&(bits, [7u8, 200], signed)).unwrap());
        }
    }
}
