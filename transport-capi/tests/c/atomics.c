/* Atomics and signals. */
#include "check.h"

transport_region *make_cells(transport_type type, size_t count, uint32_t ops) {
    transport_region *region, *cells;
    OK(transport_region_create(world, 8 * count, &region, request));
    OK(transport_region_atomics(region, type, ops, &cells, request));
    OK(transport_region_free(region));
    return cells;
}

static void test_each_operation(void) {
    const struct { transport_op op; int64_t operand, after; } steps[] = {
        {TRANSPORT_SWAP, 12, 12}, {TRANSPORT_ADD, -20, -8},     {TRANSPORT_MAX, 6, 6},
        {TRANSPORT_MIN, 5, 5},    {TRANSPORT_OR, 3, 7},         {TRANSPORT_AND, 14, 6},
        {TRANSPORT_XOR, 12, 10},  {TRANSPORT_COMPARE_SWAP, 1, 1}, {TRANSPORT_LOAD, 9, 1},
    };
    transport_region *cells = make_cells(TRANSPORT_I64, 1, 2 * TRANSPORT_XOR - 1);
    int64_t held = 3, old;
    OK(transport_atomic(cells, right, 0, TRANSPORT_STORE, 1, &held, NULL, NULL, request));
    OK(transport_flush(cells, right, request));
    for (size_t i = 0; i < sizeof steps / sizeof *steps; held = steps[i++].after) {
        OK(transport_atomic(cells, right, 0, steps[i].op, 1, &steps[i].operand, &held, &old, request));
        CHECK(old == held);
    }
    OK(transport_region_free(cells));
}

/* Every rank adds -1 and 2 to two cells of rank 0. Then max with 0 shows the type's sign. */
#define TEST_TYPE(name, T)                                                                       \
    do {                                                                                         \
        transport_region *cells = make_cells(name, 3, TRANSPORT_ADD | TRANSPORT_MAX);            \
        T operands[2] = {(T)-1, 2}, zeros[2] = {0}, all[3], sum = (T)-(int)ranks;                \
        OK(transport_atomic(cells, 0, 1, TRANSPORT_ADD, 2, operands, NULL, NULL, request));      \
        OK(transport_barrier(world, request));                                                   \
        OK(transport_atomic(cells, 0, 1, TRANSPORT_MAX, 2, zeros, NULL, zeros, request));        \
        OK(transport_atomic(cells, 0, 0, TRANSPORT_LOAD, 3, NULL, NULL, all, request));          \
        CHECK(all[0] == 0 && all[1] == (sum > 0 ? sum : 0) && all[2] == (T)(2 * ranks));         \
        CHECK(zeros[1] == all[2]);                                                               \
        OK(transport_region_free(cells));                                                        \
    } while (0)

static void test_signals(void) {
    transport_region *data, *flags = make_cells(TRANSPORT_U32, 1, TRANSPORT_ADD);
    uint32_t five = 5, seen = 0;
    void *local;
    OK(transport_region_create(world, sizeof me, &data, request));
    OK(transport_region_local(data, &local));
    OK(transport_put_signal(data, right, 0, &me, sizeof me, flags, 0, TRANSPORT_ADD, &five, request));
    OK(transport_wait_until(flags, 0, TRANSPORT_EQ, &five, &seen, request));
    CHECK(seen == 5 && *(size_t *)local == left);

    const bool holds[][3] = { /* of 5 against 4, 5 and 6 */
        [TRANSPORT_EQ] = {0, 1, 0}, [TRANSPORT_NE] = {1, 0, 1}, [TRANSPORT_LT] = {0, 0, 1},
        [TRANSPORT_LE] = {0, 1, 1}, [TRANSPORT_GT] = {1, 0, 0}, [TRANSPORT_GE] = {1, 1, 0},
    };
    OK(transport_barrier(world, request));
    for (transport_comparison how = TRANSPORT_EQ; how <= TRANSPORT_GE; how++)
        for (uint32_t value = 4; value <= 6; value++) {
            transport_request *wait;
            bool done;
            OK(transport_wait_until(flags, 0, how, &value, NULL, &wait));
            OK(transport_test(&wait, &done));
            CHECK(done == holds[how][value - 4]);
            OK(transport_request_free(wait));
        }

    transport_region *none;
    FAILS(transport_wait_until(flags, 0, 6, &five, NULL, request), INVALID, "transport_comparison");
    FAILS(transport_region_atomics(data, TRANSPORT_BOOL, 0, &none, request), INVALID, "transport_type");
    FAILS(transport_region_atomics(data, TRANSPORT_U8, 1 << 20, &none, request), INVALID, "0x100000");
    FAILS(transport_atomic(flags, 0, 0, 3, 1, &five, NULL, NULL, request), INVALID, "transport_op");
    FAILS(transport_atomic(flags, 0, 0, TRANSPORT_OR, 1, &five, NULL, NULL, request), INVALID, "declared");
    FAILS(transport_atomic(flags, 0, 0, TRANSPORT_LOAD, 1, NULL, NULL, NULL, request), INVALID, "`old`");
    FAILS(transport_atomic(flags, 0, 0, TRANSPORT_LOAD, 1, NULL, NULL, (char *)local + 1, request), INVALID, "aligned");
    FAILS(transport_atomic(flags, 0, 2, TRANSPORT_ADD, 1, &five, NULL, NULL, request), RANGE, "holds 2");
    FAILS(transport_atomic(data, 0, 0, TRANSPORT_ADD, 1, &five, NULL, NULL, request), INVALID, "_atomics");
    OK(transport_region_free(flags));
    OK(transport_region_free(data));
}

void test_atomics(void) {
    test_each_operation();
    TEST_TYPE(TRANSPORT_U8, uint8_t);
    TEST_TYPE(TRANSPORT_U16, uint16_t);
    TEST_TYPE(TRANSPORT_U32, uint32_t);
    TEST_TYPE(TRANSPORT_U64, uint64_t);
    TEST_TYPE(TRANSPORT_I8, int8_t);
    TEST_TYPE(TRANSPORT_I16, int16_t);
    TEST_TYPE(TRANSPORT_I32, int32_t);
    TEST_TYPE(TRANSPORT_I64, int64_t);
    TEST_TYPE(TRANSPORT_F32, float);
    TEST_TYPE(TRANSPORT_F64, double);
    test_signals();
}
