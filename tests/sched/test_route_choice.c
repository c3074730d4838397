/* The choice of a replica. */
#include "base/macros.h"
#include "sched/route.h"
#include "unit.h"

static void ties_go_to_the_first(void **state)
{
    (void)state;
    assert_int_equal(route_choose((size_t[]){2, 1, 1}, 3, 3), 1);
}

static void a_conversation_moves_only_from_a_much_busier_replica(void **state)
{
    (void)state;
    assert_int_equal(route_choose((size_t[]){0, 2}, 2, 1), 1);
    assert_int_equal(route_choose((size_t[]){0, 3}, 2, 1), 0);
    assert_int_equal(route_choose((size_t[]){40, 60}, 2, 1), 1);
    assert_int_equal(route_choose((size_t[]){40, 61}, 2, 1), 0);
}

static void one_conversation_cannot_pile_up_on_one_replica(void **state)
{
    (void)state;
    size_t open[5] = {0}, last_seen = ARRAY_SIZE(open);
    for (int i = 0; i < 1000; i++)
        open[last_seen = route_choose(open, ARRAY_SIZE(open), last_seen)]++;
    for (size_t i = 0; i < ARRAY_SIZE(open); i++)
        assert_in_range(open[i], 140, 260);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ties_go_to_the_first),
        cmocka_unit_test(a_conversation_moves_only_from_a_much_busier_replica),
        cmocka_unit_test(one_conversation_cannot_pile_up_on_one_replica),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
