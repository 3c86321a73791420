//! Checks the members of a gzip file, each of which has its own checksum.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};

use flate2::bufread::GzDecoder;

/// A run of sound members.
#[derive(Default)]
pub struct Members {
    /// The offset at which they end.
    pub end: u64,
    /// How many bytes they unpack to, and the last of those.
    pub unpacked: u64,
    pub last_byte: Option<u8>,
    pub flaw: Option<Flaw>,
}

/// What is wrong with the bytes that follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    /// They are a write that broke off: part of a member, or the zeros that a power cut can leave.
    Torn,
    Damaged,
}

impl Members {
    /// Reads from where `file` stands to its end, or to the first flaw.
    pub fn check(file: impl Read + Seek) -> io::Result<Self> {
        let (mut input, mut buffer) = (BufReader::new(file), vec![0; 64 << 10]);
        let mut sound = Self { end: input.stream_position()?, ..Self::default() };
        while let Some(&first) = input.fill_buf()?.first() {
            if first == 0 {
                let other = input.bytes().find(|byte| !matches!(byte, Ok(0))).transpose()?;
                return Ok(Self {
                    flaw: Some(other.map_or(Flaw::Torn, |_| Flaw::Damaged)),
                    ..sound
                });
            }
            let (mut unpacked, mut last_byte) = (sound.unpacked, sound.last_byte);
            let mut member = GzDecoder::new(&mut input);
            loop {
                match member.read(&mut buffer) {
                    Ok(0) => break,
                    Ok(len) => {
                        (unpacked, last_byte) = (unpacked + len as u64, Some(buffer[len - 1]))
                    }
                    Err(error) if error.raw_os_error().is_some() => return Err(error),
                    Err(error) => {
                        let is_torn = error.kind() == ErrorKind::UnexpectedEof;
                        let flaw = Some(if is_torn { Flaw::Torn } else { Flaw::Damaged });
                        return Ok(Self { flaw, ..sound });
                    }
                }
            }
            sound = Self { end: input.stream_position()?, unpacked, last_byte, flaw: None };
        }
        Ok(sound)
    }
}
