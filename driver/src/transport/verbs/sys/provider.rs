//! The functions that have no symbol, and go through a table that the card's provider fills.
//!
//! Each has the safety conditions of its manual page. One that the provider lacks fails with
//! `EOPNOTSUPP`.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use super::library::fail;
use super::structs::*;

/// Declares calls on the path of a message, whose entries are never null and so are not checked.
macro_rules! unchecked {
    ($(fn $name:ident($($argument:ident: $type:ty),+) $(-> $output:ty)? = $entry:expr;)+) => {$(
        #[inline(always)]
        pub unsafe fn $name($($argument: $type),+) $(-> $output)? {
            // SAFETY: the caller passes a live object, whose table has the entry as said below.
            unsafe { $entry.unwrap_unchecked()($($argument),+) }
        }
    )+};
}

// libibverbs fills these for every context, with a function that fails if the provider has none.
unchecked! {
    fn ibv_poll_cq(cq: *mut ibv_cq, max: c_int, wc: *mut ibv_wc) -> c_int
        = (*(*cq).context).ops.poll_cq;
    fn ibv_req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int
        = (*(*cq).context).ops.req_notify_cq;
    fn ibv_post_send(qp: *mut ibv_qp, wr: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr) -> c_int
        = (*(*qp).context).ops.post_send;
    fn ibv_post_recv(qp: *mut ibv_qp, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int
        = (*(*qp).context).ops.post_recv;
    fn ibv_post_srq_recv(srq: *mut ibv_srq, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int
        = (*(*srq).context).ops.post_srq_recv;
}

// An operation has its entry only if the queue pair was made with it in `send_ops_flags`.
unchecked! {
    fn ibv_wr_start(qp: *mut ibv_qp_ex) = (*qp).wr_start;
    fn ibv_wr_complete(qp: *mut ibv_qp_ex) -> c_int = (*qp).wr_complete;
    fn ibv_wr_send_imm(qp: *mut ibv_qp_ex, imm_data: u32) = (*qp).wr_send_imm;
    fn ibv_wr_set_sge(qp: *mut ibv_qp_ex, lkey: u32, address: u64, len: u32) = (*qp).wr_set_sge;
    fn ibv_wr_set_inline_data(qp: *mut ibv_qp_ex, start: *mut c_void, len: usize)
        = (*qp).wr_set_inline_data;
}

// A field has its entry only if the queue was made with it in `wc_flags`.
unchecked! {
    fn ibv_start_poll(cq: *mut ibv_cq_ex, attr: *mut ibv_poll_cq_attr) -> c_int = (*cq).start_poll;
    fn ibv_next_poll(cq: *mut ibv_cq_ex) -> c_int = (*cq).next_poll;
    fn ibv_end_poll(cq: *mut ibv_cq_ex) = (*cq).end_poll;
    fn ibv_wc_read_byte_len(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_byte_len;
    fn ibv_wc_read_imm_data(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_imm_data;
    fn ibv_wc_read_qp_num(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_qp_num;
    fn ibv_wc_read_wc_flags(cq: *mut ibv_cq_ex) -> u32 = (*cq).read_wc_flags;
}

/// Declares calls that a provider may lack.
macro_rules! optional {
    ($(fn $name:ident($($argument:ident: $type:ty),+) -> $output:ty = $entry:expr;)+) => {$(
        pub unsafe fn $name($($argument: $type),+) -> $output {
            // SAFETY: the caller passes a live object, and keeps the function's conditions.
            unsafe {
                match $entry {
                    Some(function) => function($($argument),+),
                    None => fail(libc::EOPNOTSUPP),
                }
            }
        }
    )+};
}

/// An entry of the extended table, which lies before the context and grows at its front.
macro_rules! extended {
    ($context:expr, $entry:ident) => {
        extension($context, offset_of!(verbs_context, $entry)).and_then(|table| (*table).$entry)
    };
}

optional! {
    fn ibv_alloc_mw(pd: *mut ibv_pd, kind: u32) -> *mut ibv_mw = (*(*pd).context).ops.alloc_mw;
    fn ibv_dealloc_mw(mw: *mut ibv_mw) -> c_int = (*(*mw).context).ops.dealloc_mw;
    fn ibv_alloc_td(context: *mut ibv_context, attr: *mut ibv_td_init_attr) -> *mut ibv_td
        = extended!(context, alloc_td);
    fn ibv_dealloc_td(td: *mut ibv_td) -> c_int = extended!((*td).context, dealloc_td);
    fn ibv_alloc_parent_domain(
        context: *mut ibv_context, attr: *mut ibv_parent_domain_init_attr
    ) -> *mut ibv_pd = extended!(context, alloc_parent_domain);
    // C's `ibv_cq_ex` starts with an `ibv_cq`, so the result serves as both.
    fn ibv_create_cq_ex(context: *mut ibv_context, attr: *mut ibv_cq_init_attr_ex) -> *mut ibv_cq
        = extended!(context, create_cq_ex);
    fn ibv_create_qp_ex(context: *mut ibv_context, attr: *mut ibv_qp_init_attr_ex) -> *mut ibv_qp
        = extended!(context, create_qp_ex);
}

/// The extended table, if the library's version of it reaches back to the entry at `offset`.
/// Nothing before that entry may be read.
///
/// # Safety
/// The context is open.
unsafe fn extension(context: *mut ibv_context, offset: usize) -> Option<*mut verbs_context> {
    let table =
        context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
    // SAFETY: a context that is marked as extended follows the table's size.
    let reaches = unsafe {
        (*context).abi_compat.addr() == usize::MAX
            && (*table).sz >= size_of::<verbs_context>() - offset
    };
    reaches.then_some(table)
}

/// The next key of a memory window. Only the low byte is the owner's to choose.
pub fn ibv_inc_rkey(rkey: u32) -> u32 {
    rkey & !0xff | rkey.wrapping_add(1) & 0xff
}
