//! One suite of behaviour, run on every store.

mod app;
mod bans;
mod costs;
mod counting;
mod operator;
mod rig;
mod risk;
mod rules;

macro_rules! suite {
    ($($module:ident: [$($test:ident),* $(,)?]),* $(,)?) => {
        macro_rules! on {
            ($store:ident, $url:expr) => {
                mod $store {
                    static URL: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| $url.into());
                    $($(
                        #[test]
                        fn $test() {
                            crate::$module::$test(&URL);
                        }
                    )*)*
                }
            };
        }
    };
}

suite! {
    counting: [
        a_fixed_window_refuses_past_its_amount,
        a_sliding_log_frees_each_entry_after_one_window,
        a_bucket_absorbs_its_burst_and_refills,
        a_sliding_window_frees_each_tenth_a_period_after_its_last_charge,
        a_long_limit_admits_its_amount_and_no_more,
        a_week_begins_on_monday,
        only_the_fixed_window_admits_double_at_an_edge,
        refusal_uses_no_quota,
        the_headers_follow_the_tightest_limit,
        waiting_out_retry_after_gets_in,
        months_and_years_follow_the_calendar,
        a_cost_that_can_never_fit_has_no_wait,
        a_clock_that_steps_back_neither_frees_nor_stops_a_limit,
        a_full_sliding_log_is_exact,
        a_check_can_be_awaited,
        racing_threads_get_exactly_the_amount,
    ],
    rules: [
        a_changed_amount_keeps_the_count,
        a_changed_tier_keeps_the_count,
        a_callers_own_limit_beats_the_tier,
        several_subjects_are_charged_all_or_nothing,
        the_longest_wait_is_told_whichever_subject_has_it,
        a_shadow_rule_counts_and_refuses_nothing,
        lists_come_before_limits,
        preflights_use_no_quota,
        a_meter_is_charged_all_or_nothing_and_settled,
    ],
    bans: [
        bans_double_up_to_the_most_and_are_forgotten,
        requests_during_a_ban_neither_lengthen_it_nor_use_quota,
        a_client_that_waits_is_never_banned,
        a_client_that_ignores_the_wait_is_banned_at_any_rate,
        a_wait_for_one_limit_does_not_forbid_another,
        shared_and_shadow_limits_earn_no_strikes,
        an_automatic_ban_spares_verified_callers_at_the_address,
        a_caller_who_hammers_an_address_limit_is_the_one_banned,
        a_ban_survives_a_change_of_policy,
    ],
    costs: [
        a_listed_status_is_refunded,
        a_reservation_is_held_first_and_settled_once,
        what_is_spent_is_settled_at_the_end,
        going_over_delays_later_requests,
        a_refund_frees_nothing_in_the_next_window,
        slots_are_held_until_released,
        a_body_from_the_layer_ends_after_its_slot_is_free,
        a_lease_is_renewed_and_else_lapses,
        a_refusal_holds_no_slot,
        a_spike_waits_in_line,
    ],
    risk: [
        a_scanner_is_tightened_then_challenged_and_never_banned,
        waiting_out_a_challenge_gets_in,
        tightening_leaves_one_request,
        callers_are_scored_only_on_request,
        shadow_mode_scores_and_does_nothing,
        failures_count_by_their_share_of_logins,
        a_surge_gates_the_route_until_it_is_over,
        an_address_that_guesses_keys_is_barred_before_it_is_identified,
        the_guard_counts_failures_and_spares_the_owner,
        one_address_neither_starts_a_surge_nor_keeps_it_going,
        a_tightened_limit_tells_when_the_score_has_faded,
        a_pass_earns_its_own_ban_and_lifts_none,
    ],
    operator: [
        a_manual_ban_binds_everyone_in_its_range,
        a_ban_without_end_outlasts_any_window,
        unban_lifts_a_ban_and_clears_the_record,
        an_allowance_beats_limits_and_bans_until_it_ends,
        reset_gives_the_full_quota_for_each_algorithm,
        why_explains_and_charges_nothing,
        a_block_list_is_taken_whole_or_not_at_all,
        a_listener_may_call_the_shield,
        why_knows_a_tier_whose_limit_is_the_same_as_anothers,
        why_follows_a_caller_to_another_tier_and_to_limits_of_their_own,
        entries_made_at_once_survive_the_sweep_of_those_they_replace,
    ],
}

on!(memory, "memory://");
on!(local, "local://");
on!(redis, crate::rig::start("single"));
on!(sentinel, crate::rig::start("sentinel"));
on!(cluster, crate::rig::start("cluster"));
on!(tls, crate::rig::start("single+tls"));
