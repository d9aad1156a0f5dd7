//! Frames of every protocol, whose fields mostly name things that their receiver has open.

use tautline_core::FrameHeader;

use super::input::{Input, Result, address, bytes, damaged, word};

/// The length of the messages and windows that are open.
pub const LEN: u64 = 64;
const MAX_PAYLOAD_BYTES: usize = 1024;

/// What a rank has learnt about the one that it is going to deceive.
#[derive(Default)]
pub struct Knowledge {
    pub contexts: Vec<u64>,
    /// A key to its own memory.
    pub key: Vec<u8>,
    pub heard: Vec<(FrameHeader, Vec<u8>)>,
}

impl Knowledge {
    pub fn forge(&self, input: &mut Input<'_>) -> Result<(FrameHeader, Vec<u8>)> {
        let (mut header, payload) = match input.int_in_range(0..=11)? {
            0..=3 => self.message(input)?,
            4..=6 => self.window(input)?,
            7 | 8 => self.fault(input)?,
            9 => self.other(input)?,
            _ => self.echo(input)?,
        };
        header.source = word(input, &[1])? as u32;
        let mut payload = if input.ratio(1, 4)? { damaged(input, payload)? } else { payload };
        payload.truncate(MAX_PAYLOAD_BYTES);
        Ok((header, payload))
    }

    /// Field 0 or 1 is the subject or argument of a frame of these kinds, and 2 starts its payload.
    fn seen(&self, kinds: &[u8], field: usize) -> Vec<u64> {
        let frames = self.heard.iter().filter(|(header, _)| kinds.contains(&header.kind));
        let fields = frames.map(|(header, payload)| {
            let first = payload.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
            [header.subject, header.argument, first][field]
        });
        fields.chain([0]).collect()
    }

    fn message(&self, input: &mut Input<'_>) -> Result<(FrameHeader, Vec<u8>)> {
        let kind = input.int_in_range(1..=9)?;
        let len = word(input, &[0, 8, 24, LEN / 2, LEN])?;
        let data = vec![1; (len as usize).min(MAX_PAYLOAD_BYTES)];
        let (ours, tags) = ([1, 2, 3], [vec![1, 2], self.seen(&[1, 2], 1)].concat());
        let (sends, receives) = (self.seen(&[2], 2), self.seen(&[4], 1));
        let carriage = word(input, &[0, 1, 2])? as u8;
        let (subjects, arguments, payload): (&[u64], &[u64], _) = match kind {
            1 => (&self.contexts, &tags, data),
            2 => {
                let rest = [&[][..], &data, &self.key][usize::from(carriage) % 3];
                (&self.contexts, &tags, [&words(&[word(input, &ours)?, len]), rest].concat())
            }
            3 => (&self.contexts, &ours, vec![]),
            4 => (&sends, &ours, words(&[len])),
            5 | 8 => (&receives, &[0, LEN / 2], data),
            6 | 7 => (&sends, &[0], vec![]),
            _ => (&[0, LEN], &[0], vec![]),
        };
        let (channel, detail) = (word(input, &[0, 1])? as u8, if kind == 1 { 0 } else { carriage });
        Ok((FrameHeader { channel, detail, ..header(input, kind, subjects, arguments)? }, payload))
    }

    fn window(&self, input: &mut Input<'_>) -> Result<(FrameHeader, Vec<u8>)> {
        // Every rank has made the same windows, so it has the same ids for them.
        let ids = [1 << 20, 1 << 20, 2 << 20 | 1, 3 << 20 | 2];
        let kind = input.int_in_range(64..=74)?;
        let header =
            header(input, kind, &ids, &[&[1, 2, ids[0]][..], &self.seen(&[65], 1)].concat())?;
        let mut payload = match kind {
            73 => vec![1; word(input, &[1, 8])? as usize % 100],
            74 => (word(input, &[0])? as u32).to_le_bytes().into(),
            _ => vec![],
        };
        for _ in 0..if kind <= 70 { input.int_in_range(0..=2)? } else { 0 } {
            let (offset, len) = (word(input, &[0, 8, LEN - 8])?, word(input, &[8, 1, 16])? as u32);
            let (change, fetch) = (word(input, &[0, 1, 2, 3])? as u8, input.int_in_range(0..=1)?);
            let (op, datatype) = (input.int_in_range(0..=15)?, input.int_in_range(0..=23)?);
            payload.extend(offset.to_le_bytes().into_iter().chain(len.to_le_bytes()));
            payload.extend([change, op, datatype, fetch]);
            let operands = [1, 0, 2, 1][usize::from(change) % 4];
            payload.extend(vec![input.arbitrary::<u8>()?; operands * len.min(200) as usize]);
        }
        Ok((FrameHeader { detail: word(input, &[0, 1, 2, 3, 4, 128])? as u8, ..header }, payload))
    }

    fn fault(&self, input: &mut Input<'_>) -> Result<(FrameHeader, Vec<u8>)> {
        let kind = input.int_in_range(96..=106)?;
        let mut header = header(input, kind, &[&self.contexts[..], &[0, 0]].concat(), &[0, 1, 2])?;
        let (rank, fate) = (word(input, &[0, 1, 2])? as u32, input.int_in_range(0..=10)?);
        let payload = match kind {
            96 => {
                let (count, incarnation) =
                    (word(input, &[1])? as u32, word(input, &[0, 1])? as u32);
                bytemuck::cast_slice(&[rank, count, incarnation, fate]).to_vec()
            }
            97 => {
                header.subject = rank.into();
                address(input)?
            }
            105 => {
                header.detail = input.int_in_range(0..=8)?;
                vec![]
            }
            100..=102 | 104 => {
                header.detail = input.ratio(1, 8)?.into();
                let [losses, newcomers] = input.arbitrary::<[bool; 2]>()?;
                let counts = u64::from(losses) | u64::from(newcomers) << 32;
                let mut ballot =
                    words(&[word(input, &[u64::MAX])?, word(input, &self.proposals())?, counts]);
                ballot.extend(words(&[word(input, &[1, 2, 0, 1 << 32])?]));
                if losses {
                    ballot.extend(words(&[u64::from(rank) | u64::from(fate) << 32]));
                }
                if newcomers {
                    let address = address(input)?;
                    ballot.extend(words(&[u64::from(rank) | (address.len() as u64) << 48]));
                    ballot.extend(address);
                }
                ballot
            }
            _ => vec![],
        };
        Ok((header, payload))
    }

    /// Those of collectives and pairs, and those of no protocol.
    fn other(&self, input: &mut Input<'_>) -> Result<(FrameHeader, Vec<u8>)> {
        let kind = word(input, &[32, 33, 34, 35, 128, 129, 130, 131])? as u8;
        let proposals = self.proposals();
        let (subjects, arguments) = if kind < 128 {
            (&self.contexts, &vec![0, 1, 2, 3, 4])
        } else {
            (&proposals, &proposals)
        };
        let header = header(input, kind, subjects, arguments)?;
        let payload = [&words(&[word(input, &proposals)?]), bytes(input, 8)?].concat();
        Ok((FrameHeader { detail: word(input, &[0, 1, 2])? as u8, ..header }, payload))
    }

    /// Context ids that are in use or proposed, and those that would answer them.
    fn proposals(&self) -> Vec<u64> {
        let known = [&self.contexts[..], &self.seen(&[128], 0), &[9 << 24 | 1 << 23 | 1]].concat();
        known.into_iter().flat_map(|id| [id, id ^ 1]).collect()
    }

    /// Most steps of a collective or an epoch are answered by their like.
    fn echo(&self, input: &mut Input<'_>) -> Result<(FrameHeader, Vec<u8>)> {
        let Some(last) = self.heard.len().checked_sub(1) else { return self.other(input) };
        let (heard, payload) = &self.heard[last - input.int_in_range(0..=last.min(7))?];
        let kind = word(input, &[heard.kind.into()])? as u8;
        let FrameHeader { subject, argument, .. } =
            header(input, kind, &[heard.subject], &[heard.argument])?;
        let mut payload = payload.clone();
        if let Ok(field) = input.choose_index(payload.len() / 8) {
            let (fields, _) = payload.as_chunks_mut();
            fields[field] = word(input, &[u64::from_le_bytes(fields[field])])?.to_le_bytes();
        }
        Ok((FrameHeader { kind, subject, argument, ..*heard }, payload))
    }
}

fn header(
    input: &mut Input<'_>,
    kind: u8,
    subjects: &[u64],
    arguments: &[u64],
) -> Result<FrameHeader> {
    Ok(FrameHeader::from_words([kind.into(), word(input, subjects)?, word(input, arguments)?]))
}

fn words(words: &[u64]) -> Vec<u8> {
    bytemuck::cast_slice(words).to_vec()
}
