//! Holds our declarations against those that rdma-sys derives from the system's headers.

use std::mem::offset_of;

use rdma_sys as theirs;

use super::types as ours;

macro_rules! same_offsets {
    ($($name:ident { $($field:ident),+ })+) => {$($(
        assert_eq!(
            offset_of!(ours::$name, $field),
            offset_of!(theirs::$name, $field),
            stringify!($name.$field)
        );
    )+)+};
}

macro_rules! same_sizes {
    ($($name:ident),+) => {$(
        assert_eq!(size_of::<ours::$name>(), size_of::<theirs::$name>(), stringify!($name));
        assert_eq!(align_of::<ours::$name>(), align_of::<theirs::$name>(), stringify!($name));
    )+};
}

/// `$suffix` unwraps the kinds of enumeration that bindgen wraps.
macro_rules! same_values {
    ($($scope:ident $(. $suffix:tt)? { $first:ident $(, $rest:ident)* })+) => {$(
        assert_eq!(ours::$first as i64, theirs::$scope::$first $(.$suffix)? as i64, stringify!($first));
        same_values!(@rest $scope [$($suffix)?] $($rest)*);
    )+};
    (@rest $scope:ident [$($suffix:tt)?]) => {};
    (@rest $scope:ident [$($suffix:tt)?] $($rest:ident)+) => {
        same_values!($scope $(.$suffix)? { $($rest),+ });
    };
}

#[test]
fn fields_lie_where_the_headers_put_them() {
    same_offsets! {
        ibv_device { transport_type, name, ibdev_path }
        ibv_context { device, ops, async_fd, abi_compat }
        ibv_parent_domain_init_attr { pd, td, comp_mask }
        ibv_cq_init_attr_ex { cqe, channel, wc_flags, comp_mask, flags }
        ibv_cq_ex {
            status, wr_id, start_poll, next_poll, end_poll, read_vendor_err, read_byte_len, read_qp_num
        }
        ibv_context_ops { poll_cq, req_notify_cq, post_srq_recv, post_send, post_recv }
        ibv_device_attr {
            max_mr_size, vendor_id, max_qp, max_qp_wr, max_cqe, max_mr, max_qp_rd_atom, max_qp_init_rd_atom,
            max_srq, max_srq_wr, phys_port_cnt
        }
        ibv_port_attr {
            state, active_mtu, gid_tbl_len, max_msg_sz, pkey_tbl_len, lid, active_width, active_speed,
            phys_state, link_layer, flags, port_cap_flags2
        }
        ibv_async_event { element, event_type }
        ibv_mr { addr, length, lkey, rkey }
        ibv_comp_channel { fd }
        ibv_wc { wr_id, status, vendor_err, byte_len, qp_num }
        ibv_srq_attr { max_wr, max_sge, srq_limit }
        ibv_srq_init_attr { attr }
        ibv_qp { context, qp_num }
        ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
        ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, sq_sig_all }
        ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class }
        ibv_ah_attr { grh, dlid, sl, is_global, port_num }
        ibv_qp_attr {
            qp_state, path_mtu, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr, pkey_index,
            max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry
        }
        ibv_sge { addr, length, lkey }
        ibv_recv_wr { wr_id, next, sg_list, num_sge }
        ibv_send_wr { wr_id, next, sg_list, num_sge, opcode, send_flags }
        rdma_event_channel { fd }
        rdma_cm_id { verbs, context, qp, port_num }
        rdma_conn_param {
            private_data, private_data_len, responder_resources, initiator_depth, retry_count,
            rnr_retry_count
        }
        rdma_cm_event { id, listen_id, event, status, param }
    }
    assert_eq!(
        [
            offset_of!(ours::ibv_send_wr, remote_addr),
            offset_of!(ours::ibv_send_wr, rkey)
        ],
        [
            offset_of!(theirs::ibv_send_wr, wr.rdma.remote_addr),
            offset_of!(theirs::ibv_send_wr, wr.rdma.rkey)
        ],
    );
}

#[test]
fn newer_functions_lie_as_far_before_the_context_as_the_headers_put_them() {
    macro_rules! distances {
        ($table:ty) => {
            [
                offset_of!($table, alloc_parent_domain),
                offset_of!($table, dealloc_td),
                offset_of!($table, alloc_td),
                offset_of!($table, create_cq_ex),
                offset_of!($table, sz),
                offset_of!($table, context),
            ]
            .map(|offset| size_of::<$table>() - offset)
        };
    }
    assert_eq!(
        distances!(ours::verbs_context),
        distances!(theirs::verbs_context)
    );
}

#[test]
fn what_we_allocate_has_the_size_that_the_library_expects() {
    same_sizes!(
        ibv_context_ops,
        ibv_td_init_attr,
        ibv_parent_domain_init_attr,
        ibv_cq_init_attr_ex,
        ibv_poll_cq_attr,
        ibv_device_attr,
        ibv_gid,
        ibv_async_event,
        ibv_wc,
        ibv_srq_attr,
        ibv_srq_init_attr,
        ibv_qp_init_attr,
        ibv_qp_attr,
        ibv_sge,
        ibv_recv_wr,
        ibv_send_wr,
        rdma_conn_param
    );
    // This one has grown at its end.
    assert!(size_of::<ours::ibv_port_attr>() >= size_of::<theirs::ibv_port_attr>());
}

#[test]
fn constants_have_the_values_of_the_headers() {
    same_values! {
        ibv_transport_type { IBV_TRANSPORT_IB, IBV_TRANSPORT_IWARP }
        ibv_port_state { IBV_PORT_INIT, IBV_PORT_ACTIVE }
        ibv_access_flags.0 {
            IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
            IBV_ACCESS_RELAXED_ORDERING
        }
        ibv_create_cq_wc_flags.0 { IBV_WC_EX_WITH_BYTE_LEN, IBV_WC_EX_WITH_QP_NUM }
        ibv_cq_init_attr_mask.0 { IBV_CQ_INIT_ATTR_MASK_FLAGS }
        ibv_create_cq_attr_flags.0 { IBV_CREATE_CQ_ATTR_SINGLE_THREADED }
        ibv_qp_type { IBV_QPT_RC }
        ibv_qp_state { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR }
        ibv_qp_attr_mask.0 {
            IBV_QP_STATE, IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX, IBV_QP_PORT, IBV_QP_AV,
            IBV_QP_PATH_MTU, IBV_QP_TIMEOUT, IBV_QP_RETRY_CNT, IBV_QP_RNR_RETRY, IBV_QP_RQ_PSN,
            IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_MIN_RNR_TIMER, IBV_QP_SQ_PSN,
            IBV_QP_MAX_DEST_RD_ATOMIC, IBV_QP_DEST_QPN
        }
        ibv_srq_attr_mask.0 { IBV_SRQ_LIMIT }
        ibv_wr_opcode { IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ }
        ibv_send_flags.0 { IBV_SEND_SIGNALED, IBV_SEND_INLINE }
        ibv_wc_status { IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_RETRY_EXC_ERR }
        ibv_event_type {
            IBV_EVENT_CQ_ERR, IBV_EVENT_DEVICE_FATAL, IBV_EVENT_PORT_ERR, IBV_EVENT_SRQ_ERR,
            IBV_EVENT_SRQ_LIMIT_REACHED, IBV_EVENT_QP_FATAL, IBV_EVENT_QP_LAST_WQE_REACHED
        }
        rdma_port_space { RDMA_PS_TCP }
        rdma_cm_event_type {
            RDMA_CM_EVENT_ADDR_RESOLVED, RDMA_CM_EVENT_ROUTE_RESOLVED, RDMA_CM_EVENT_CONNECT_REQUEST,
            RDMA_CM_EVENT_REJECTED, RDMA_CM_EVENT_ESTABLISHED, RDMA_CM_EVENT_DISCONNECTED,
            RDMA_CM_EVENT_ADDR_CHANGE, RDMA_CM_EVENT_TIMEWAIT_EXIT
        }
    }
}
