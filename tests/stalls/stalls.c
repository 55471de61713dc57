#include "stalls.h"

static const test_t tests[] = {
    {"outage_after_first_contact", outage_after_first_contact, TEST_FIRST},
    {"outage_while_sender_computes", outage_while_sender_computes, TEST_FIRST},
    {"outage_while_stopped", outage_while_stopped, TEST_FIRST},
    {"before_contact", stop_before_contact, TEST_FIRST},
    {"whole_job", stop_whole_job, TEST_FIRST},
    {"connecting", stop_connecting, TEST_FIRST},
    {"accepting", stop_accepting, TEST_FIRST},
    {"compute_accepting", compute_accepting, TEST_FIRST},
    {"large_sender", stop_large_sender, 0},
    {"large_receiver", stop_large_receiver, 0},
    {"in_flight", stop_in_flight, 0},
    {"at_finalize", stop_at_finalize, TEST_FINALIZES},
    {"peer_leaves", stop_while_peer_leaves, TEST_FIRST | TEST_FINALIZES},
    {"many", stop_many, TEST_FIRST},
    {"stop_then_die", stop_then_die, TEST_FIRST},
    {"never_reached", never_reached, TEST_FIRST},
    {"replies", replies, 0},
    {"flood", flood, 0},
    {"idle_wakeups", idle_wakeups, 0},
    {"polling_wakeups", polling_wakeups, 0},
    {"alternate", alternate, 0},
    {NULL, NULL, 0},
};

int main(int argc, char **argv)
{
    return scenario_main(argc, argv, tests);
}
