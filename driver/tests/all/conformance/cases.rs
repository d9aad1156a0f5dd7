//! The list of cases, as macros that make a test of each. `verbs-tests` uses them too.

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
                a_loan_opens_nothing_beyond_its_range
                a_revoked_loan_reads_nothing
                a_loan_opens_nothing_to_another_peer
                many_loans_are_open_and_revoked_at_once
                loans_are_revoked_although_their_link_ends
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

/// The portable cases, and those that need the operating system's clock and descriptors.
macro_rules! real_cases {
    ($attributes:tt $setup:expr) => {
        portable_cases!($attributes $setup);
        cases! { $attributes $setup;
            waiting:
                sleeping_uses_no_cpu
                poll_on_the_descriptor_misses_nothing
                edge_triggered_epoll_misses_nothing
                the_descriptor_reports_alarms_wakers_and_deaths;
        }
    };
}
