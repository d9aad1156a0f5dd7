//! The structures of `verbs.h`. The default of each is all zeroes.
//!
//! `imm_data` is big-endian. In C it shares a union with the key to invalidate, which is not.

use std::ffi::{c_char, c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use super::declare::structs;

type Post<Queue, Request> =
    unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int;
type Create<Attributes, Object> =
    unsafe extern "C" fn(*mut ibv_context, *mut Attributes) -> *mut Object;

structs! {
    Whole struct ibv_device {
        _unused: [usize; 2],
        node_type: c_int,
        transport_type: u32,
        name: [c_char; 64],
        dev_name: [c_char; 64],
        dev_path: [c_char; 256],
        ibdev_path: [c_char; 256],
    }

    Whole struct ibv_context {
        device: *mut ibv_device,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: *mut c_void,
    }

    Whole struct ibv_context_ops {
        _unused1: [usize; 7],
        alloc_mw: Option<unsafe extern "C" fn(*mut ibv_pd, u32) -> *mut ibv_mw>,
        _unused2: usize,
        dealloc_mw: Option<unsafe extern "C" fn(*mut ibv_mw) -> c_int>,
        _unused3: usize,
        poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _unused4: [usize; 7],
        post_srq_recv: Option<Post<ibv_srq, ibv_recv_wr>>,
        _unused5: [usize; 4],
        post_send: Option<Post<ibv_qp, ibv_send_wr>>,
        post_recv: Option<Post<ibv_qp, ibv_recv_wr>>,
        _unused6: [usize; 5],
    }

    Tail struct verbs_context {
        alloc_parent_domain: Option<Create<ibv_parent_domain_init_attr, ibv_pd>>,
        dealloc_td: Option<unsafe extern "C" fn(*mut ibv_td) -> c_int>,
        alloc_td: Option<Create<ibv_td_init_attr, ibv_td>>,
        _unused1: [usize; 8],
        create_cq_ex: Option<Create<ibv_cq_init_attr_ex, ibv_cq>>,
        _unused2: [usize; 7],
        create_qp_ex: Option<Create<ibv_qp_init_attr_ex, ibv_qp>>,
        _unused3: [usize; 4],
        _unused4: u64,
        sz: usize,
        context: ibv_context,
    }

    Whole struct ibv_device_attr {
        _unused1: [u64; 12],
        vendor_id: u32,
        _unused2: [u32; 3],
        max_qp_wr: c_int,
        device_cap_flags: u32,
        _unused3: [c_int; 3],
        max_cqe: c_int,
        _unused4: [c_int; 2],
        max_qp_rd_atom: c_int,
        _unused5: [c_int; 2],
        max_qp_init_rd_atom: c_int,
        max_ee_init_rd_atom: c_int,
        atomic_cap: u32,
        _unused6: [c_int; 11],
        max_srq: c_int,
        max_srq_wr: c_int,
        _unused7: [u8; 7],
        phys_port_cnt: u8,
    }

    Head struct ibv_port_attr {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        port_cap_flags: u32,
        max_msg_sz: u32,
        _unused1: [u32; 2],
        pkey_tbl_len: u16,
        lid: u16,
        _unused2: [u8; 10],
        link_layer: u8,
        flags: u8,
        port_cap_flags2: u16,
    }

    Whole union ibv_gid {
        raw: [u8; 16],
        global: [u64; 2],
    }

    Whole struct ibv_async_event {
        element: element_t,
        event_type: u32,
    }

    Whole union element_t = ibv_async_event.element {
        qp: *mut ibv_qp,
        port_num: c_int,
    }

    Head struct ibv_pd {
        context: *mut ibv_context,
    }

    Whole struct ibv_td {
        context: *mut ibv_context,
    }

    Head struct ibv_td_init_attr {
        comp_mask: u32,
    }

    Head struct ibv_parent_domain_init_attr {
        pd: *mut ibv_pd,
        td: *mut ibv_td,
        comp_mask: u32,
        _unused: [usize; 3],
    }

    Whole struct ibv_mr {
        _unused: [usize; 4],
        handle: u32,
        lkey: u32,
        rkey: u32,
    }

    Head struct ibv_mw {
        context: *mut ibv_context,
        pd: *mut ibv_pd,
        rkey: u32,
    }

    Whole struct ibv_mw_bind_info {
        mr: *mut ibv_mr,
        addr: u64,
        length: u64,
        mw_access_flags: u32,
    }

    Head struct ibv_comp_channel {
        context: *mut ibv_context,
        fd: c_int,
    }

    Whole struct ibv_cq {
        context: *mut ibv_context,
        _unused1: [usize; 2],
        _unused2: [u32; 2],
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        _unused3: [u32; 2],
    }

    Head struct ibv_cq_init_attr_ex {
        cqe: u32,
        cq_context: *mut c_void,
        channel: *mut ibv_comp_channel,
        comp_vector: u32,
        wc_flags: u64,
        comp_mask: u32,
        flags: u32,
        parent_domain: *mut ibv_pd,
    }

    Whole struct ibv_wc {
        wr_id: u64,
        status: u32,
        _unused1: [u32; 2],
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        _unused2: [u8; 6],
    }

    Head struct ibv_srq {
        context: *mut ibv_context,
    }

    Whole struct ibv_srq_attr {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }

    Whole struct ibv_srq_init_attr {
        srq_context: *mut c_void,
        attr: ibv_srq_attr,
    }

    Whole struct ibv_qp {
        context: *mut ibv_context,
        _unused1: [usize; 5],
        handle: u32,
        qp_num: u32,
        _unused2: [u32; 2],
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        events_completed: u32,
    }

    Whole struct ibv_poll_cq_attr {
        comp_mask: u32,
    }

    Head struct ibv_cq_ex {
        _unused1: ibv_cq,
        comp_mask: u32,
        status: u32,
        wr_id: u64,
        start_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex, *mut ibv_poll_cq_attr) -> c_int>,
        next_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> c_int>,
        end_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex)>,
        _unused2: [usize; 2],
        read_byte_len: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
        read_imm_data: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
        read_qp_num: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
        _unused3: usize,
        read_wc_flags: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
    }

    Head struct ibv_qp_ex {
        qp_base: ibv_qp,
        comp_mask: u64,
        wr_id: u64,
        wr_flags: u32,
        _unused1: [usize; 8],
        wr_send_imm: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
        _unused2: [usize; 4],
        wr_set_inline_data: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *mut c_void, usize)>,
        _unused3: usize,
        wr_set_sge: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u32)>,
        _unused4: usize,
        wr_start: Option<unsafe extern "C" fn(*mut ibv_qp_ex)>,
        wr_complete: Option<unsafe extern "C" fn(*mut ibv_qp_ex) -> c_int>,
    }

    Whole struct ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    Head struct ibv_qp_init_attr_ex {
        qp_context: *mut c_void,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        cap: ibv_qp_cap,
        qp_type: u32,
        sq_sig_all: c_int,
        comp_mask: u32,
        pd: *mut ibv_pd,
        _unused: [u64; 7],
        send_ops_flags: u64,
    }

    Head struct ibv_qp_attr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr,
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        rate_limit: u32,
    }

    Whole struct ibv_ah_attr {
        grh: ibv_global_route,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }

    Whole struct ibv_global_route {
        dgid: ibv_gid,
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }

    Whole struct ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    Whole struct ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
    }

    Whole struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: wr_t,
        qp_type: u32,
        bind_mw: bind_mw_t,
    }

    Whole union wr_t = ibv_send_wr.wr {
        rdma: rdma_t,
        atomic: atomic_t,
    }

    Whole struct rdma_t = ibv_send_wr.wr.rdma {
        remote_addr: u64,
        rkey: u32,
    }

    Whole struct atomic_t = ibv_send_wr.wr.atomic {
        remote_addr: u64,
        compare_add: u64,
        swap: u64,
        rkey: u32,
    }

    Whole struct bind_mw_t = ibv_send_wr.bind_mw {
        mw: *mut ibv_mw,
        rkey: u32,
        bind_info: ibv_mw_bind_info,
    }
}
