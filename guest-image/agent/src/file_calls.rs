//! The system calls at which programs are held, so that the agent can act between two.

use libc::c_long;

use crate::arch::{CHANGING_CALLS, OPENING_CALLS};
use crate::filter::{Action, Filter};
use crate::intercept::HeldCall;

/// The calls that may follow a change of a name or a size, and finish what it began.
const FOLLOWING_CALLS: [c_long; 14] = [
    libc::SYS_write,
    libc::SYS_pwrite64,
    libc::SYS_writev,
    libc::SYS_pwritev,
    libc::SYS_pwritev2,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_copy_file_range,
    libc::SYS_io_submit,
    libc::SYS_io_uring_enter,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_msync,
    libc::SYS_exit_group,
];
/// The calls by which a server may acknowledge, other than writes.
const SENDING_CALLS: [c_long; 2] = [libc::SYS_sendto, libc::SYS_sendmsg];

/// Has a filter hold them.
pub fn holding(filter: Filter, holds_sends: bool) -> Filter {
    let filter = filter.on(CHANGING_CALLS, Action::Hold);
    let filter = filter.on(&FOLLOWING_CALLS, Action::Hold);
    let filter = if holds_sends { filter.on(&SENDING_CALLS, Action::Hold) } else { filter };
    OPENING_CALLS.iter().fold(filter, |filter, &(call, argument)| {
        filter.on_flags(call, argument, (libc::O_CREAT | libc::O_TRUNC) as u32, Action::Hold)
    })
}

pub fn changes_name_or_size(call: &HeldCall) -> bool {
    !FOLLOWING_CALLS.contains(&call.number) && !SENDING_CALLS.contains(&call.number)
}
