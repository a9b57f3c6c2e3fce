//! The opening of an NBD connection: greetings, then options until the client picks the export.

use std::io::{self, Read, Write};

use crashfarm_core::SECTOR_BYTES;

use super::{PAYLOAD_BYTES_MAX, check, take};

const OPTION_MAGIC: &[u8; 8] = b"IHAVEOPT";
const OPTION_REPLY_MAGIC: u64 = 0x0003_e889_0455_65a9;
const OPTION_BYTES_MAX: u32 = 64 << 10;

const FIXED_NEWSTYLE: u16 = 1 << 0;
const NO_ZEROES: u16 = 1 << 1;

/// The export's flags: "has flags", flush, trim and write-zeroes.
const EXPORT_FLAGS: u16 = 1 << 0 | 1 << 2 | 1 << 5 | 1 << 6;
const PREFERRED_BLOCK_BYTES: u32 = 4096;

const OPT_EXPORT_NAME: u32 = 1;
const OPT_ABORT: u32 = 2;
const OPT_LIST: u32 = 3;
const OPT_INFO: u32 = 6;
const OPT_GO: u32 = 7;

const REP_ACK: u32 = 1;
const REP_SERVER: u32 = 2;
const REP_INFO: u32 = 3;
const REP_ERR_UNSUPPORTED: u32 = 1 << 31 | 1;
const REP_ERR_INVALID: u32 = 1 << 31 | 3;

const INFO_EXPORT: u16 = 0;
const INFO_BLOCK_SIZE: u16 = 3;

/// Returns whether the client wants to go on to requests. Every name means the one export.
pub fn negotiate(
    input: &mut impl Read,
    mut output: impl Write,
    size_bytes: u64,
) -> io::Result<bool> {
    let offered = FIXED_NEWSTYLE | NO_ZEROES;
    output.write_all(&[b"NBDMAGIC", OPTION_MAGIC, &offered.to_be_bytes()[..]].concat())?;
    let client_flags = u32::from_be_bytes(take(input)?);
    check(client_flags & !u32::from(offered) == 0, "the client sets an unknown flag")?;

    let export = [&size_bytes.to_be_bytes()[..], &EXPORT_FLAGS.to_be_bytes()].concat();
    loop {
        check(take(input)? == *OPTION_MAGIC, "an option has the wrong magic")?;
        let option = u32::from_be_bytes(take(input)?);
        let length = u32::from_be_bytes(take(input)?);
        check(length <= OPTION_BYTES_MAX, "an option is too long")?;
        let mut data = vec![0; length as usize];
        input.read_exact(&mut data)?;

        if option == OPT_EXPORT_NAME {
            let padding = if client_flags & u32::from(NO_ZEROES) == 0 { 124 } else { 0 };
            output.write_all(&[export, vec![0; padding]].concat())?;
            return Ok(true);
        }
        let mut reply = |kind: u32, body: &[u8]| {
            let header = [option, kind, body.len() as u32].map(u32::to_be_bytes).concat();
            output.write_all(&[&OPTION_REPLY_MAGIC.to_be_bytes()[..], &header, body].concat())
        };
        match option {
            OPT_ABORT => {
                // The client need not wait for this answer.
                let _ = reply(REP_ACK, &[]);
                return Ok(false);
            }
            OPT_LIST if data.is_empty() => {
                reply(REP_SERVER, &0_u32.to_be_bytes())?;
                reply(REP_ACK, &[])?;
            }
            OPT_INFO | OPT_GO if is_info_request(&data) => {
                let sizes = [SECTOR_BYTES as u32, PREFERRED_BLOCK_BYTES, PAYLOAD_BYTES_MAX];
                let sizes = sizes.map(u32::to_be_bytes).concat();
                reply(REP_INFO, &[&INFO_EXPORT.to_be_bytes()[..], &export].concat())?;
                reply(REP_INFO, &[&INFO_BLOCK_SIZE.to_be_bytes()[..], &sizes].concat())?;
                reply(REP_ACK, &[])?;
                if option == OPT_GO {
                    return Ok(true);
                }
            }
            OPT_LIST | OPT_INFO | OPT_GO => reply(REP_ERR_INVALID, &[])?,
            _ => reply(REP_ERR_UNSUPPORTED, &[])?,
        }
    }
}

/// Whether the data is a name with its length, a count, and exactly that many two-byte requests.
fn is_info_request(data: &[u8]) -> bool {
    let questions = data.split_first_chunk().and_then(|(name_length, rest)| {
        rest.get(u32::from_be_bytes(*name_length) as usize..)?.split_first_chunk()
    });
    questions.is_some_and(|(count, rest)| rest.len() == 2 * usize::from(u16::from_be_bytes(*count)))
}
