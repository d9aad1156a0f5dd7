//! What every back end must do, seen through the public interface.
//!
//! Each case runs once per setup: `cargo test -p tautline-driver conformance::shm::` picks one.

mod bursts;
mod credits;
mod faults;
mod links;
mod memory;
mod messages;
mod setup;
mod waiting;

use setup::Setup;
use tautline_driver::Transport;

macro_rules! cases {
    (@one [$(#[$attribute:meta])*] $setup:expr, $file:ident, $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            super::$file::$case(&$setup);
        }
    };
    ($attributes:tt $setup:expr; $($file:ident: $($case:ident)*;)*) => {
        $($(cases!(@one $attributes $setup, $file, $case);)*)*
    };
}

macro_rules! portable_cases {
    ($attributes:tt $setup:expr) => {
        cases! { $attributes $setup;
            messages:
                every_size_arrives_whole_and_in_order
                gathered_parts_are_joined
                oversize_is_refused_and_harms_nothing
                lanes_share_one_order
                sends_without_a_token_arrive_and_report_nothing
                a_completed_send_needs_no_further_call
                a_completed_burst_needs_no_further_call
                both_directions_flood_at_once;
            bursts:
                bursts_and_polls_take_every_message_in_order
                a_message_that_a_burst_leaves_stays_for_the_next_poll
                a_burst_returns_credit_with_no_further_call
                a_burst_gives_way_to_other_peers_and_to_timers
                a_burst_gives_way_to_the_completion_queue
                eviction_drops_a_message_that_a_burst_has_seen
                an_owner_of_the_poll_timer_is_told_to_poll_after_a_pause
                a_stream_has_chunks_that_the_link_takes;
            credits:
                a_refused_post_takes_nothing_and_credit_follows
                the_control_reserve_outlasts_data_credit
                a_slow_peer_starves_no_other
                a_flooding_peer_starves_no_other
                many_senders_fill_one_receiver;
            links:
                the_first_post_makes_the_link
                crossed_connects_make_one_link
                greetings_and_link_facts_are_known
                a_new_incarnation_is_a_new_peer
                a_removed_peer_is_refused
                parting_loses_nothing
                closing_loses_no_completed_send
                a_read_that_comes_late_does_not_hold_parting_up
                closing_under_a_reader_loses_nothing
                an_endpoint_moves_between_threads;
            memory:
                reads_of_awkward_sizes
                writes_of_awkward_sizes
                slices_of_one_region_work_at_once
                the_callers_own_memory_works
                a_message_after_a_write_sees_it
                deep_queues_of_work_complete
                lent_memory_is_read
                bad_ranges_and_rights_are_refused
                a_revoked_key_reads_nothing
                a_revoked_key_writes_nothing
                a_foreign_key_reads_nothing
                a_revocation_races_a_write
                a_revocation_races_a_read
                atomics_work_where_offered
                shared_memory_maps_where_offered;
            faults:
                a_killed_peer_is_noticed_after_its_messages
                a_killed_peer_ends_all_work_in_flight
                a_killed_peer_leaves_other_links_alone
                a_departure_is_not_a_crash
                a_peer_that_is_gone_has_vanished
                an_evicted_peer_is_cut_off_for_good
                eviction_ends_all_work_in_flight;
            waiting:
                a_wait_ends_at_its_deadline
                an_alarm_fires_once
                a_waker_ends_a_wait
                sleepers_miss_no_message_or_credit;
        }
    };
}

/// A setup on a real transport. The closure adjusts the settings of the nth endpoint.
macro_rules! real {
    ($(#[$attribute:meta])* $name:ident, $transport:ident, $adjust:expr) => {
        mod $name {
            use super::*;

            portable_cases!([$(#[$attribute])*] Setup::real(Transport::$transport, $adjust));
            cases! { [$(#[$attribute])*] Setup::real(Transport::$transport, $adjust);
                waiting:
                    sleeping_uses_no_cpu
                    poll_on_the_descriptor_misses_nothing
                    edge_triggered_epoll_misses_nothing
                    the_descriptor_reports_alarms_wakers_and_deaths;
            }
        }
    };
}

macro_rules! simulated {
    ($name:ident, $adjust:expr) => {
        mod $name {
            use super::*;

            portable_cases!([] Setup::simulated($adjust));
        }
    };
}

simulated!(sim, |_| {});
simulated!(sim_cardless, |settings| settings.card = false);
simulated!(sim_minimal, |settings| {
    (settings.data_credits, settings.control_credits, settings.queue_depth) = (1, 1, 1);
    (settings.max_payload_bytes, settings.in_flight_percent) = (1024, 50);
});
real!(shm, Shm, |_, _| {});
real!(shm_small, Shm, |config, _| {
    config.shm.ring_bytes = 16 << 10;
    config.shm.single_copy = false;
});
real!(tcp, Tcp, |_, _| {});
real!(tcp_plain, Tcp, |config, _| config.tcp.io_uring = false);
real!(tcp_mixed, Tcp, |config, nth| config.tcp.io_uring = nth % 2 == 0);
real!(tcp_tiny, Tcp, |config, nth| {
    config.tcp.socket_buffer_bytes = Some(4096);
    config.tcp.receive_buffers = 1 + nth % 2;
});
real!(
    #[ignore = "needs an RDMA device"]
    verbs,
    Verbs,
    |_, _| {}
);
real!(
    #[ignore = "needs an RDMA device"]
    verbs_shallow,
    Verbs,
    |config, _| config.verbs.queue_depth = 16
);
