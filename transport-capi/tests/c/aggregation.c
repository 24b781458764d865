/* Aggregated updates, scatter and gather. */
#include "check.h"

enum { CELLS = 5000 };

static size_t targets[CELLS], indices[CELLS];
static uint64_t operands[CELLS];

/* Checks that the pusher's result i is `first + i * step`. */
static void expect(transport_pusher *pusher, uint64_t first, uint64_t step) {
    transport_buffer *results;
    const void *data;
    size_t bytes;
    OK(transport_pusher_results(&pusher, &results, request));
    OK(transport_buffer_read(results, &data, &bytes));
    CHECK(!pusher && bytes == sizeof operands);
    for (size_t i = 0; i < CELLS; i++) CHECK(((const uint64_t *)data)[i] == first + i * step);
    OK(transport_buffer_free(results));
}

/* Scatters i to the next rank's cells, backwards, adds i twice, and gathers 3i. */
static void test_round_trip(bool exclusive) {
    transport_region *cells = make_cells(TRANSPORT_U64, CELLS, TRANSPORT_ADD);
    transport_phase *phase;
    transport_pusher *pusher;
    for (size_t i = 0; i < CELLS; i++) targets[i] = right, indices[i] = CELLS - 1 - i, operands[i] = i;

    OK(transport_phase_begin(&cells, TRANSPORT_STORE, exclusive, &phase, request));
    CHECK(exclusive == !cells);
    OK(transport_pusher_create(phase, false, &pusher));
    OK(transport_push(pusher, CELLS, targets, indices, operands, NULL));
    FAILS(transport_push(pusher, 1, &ranks, indices, operands, NULL), RANGE, "out of range");
    FAILS(transport_push(pusher, 1, targets, indices, NULL, NULL), INVALID, "`operands`");
    FAILS(transport_phase_finish(&phase, &cells, request), INVALID, "pushers");
    OK(transport_pusher_free(pusher));
    OK(transport_phase_finish(&phase, &cells, request));
    CHECK(cells && !phase);

    OK(transport_phase_begin(&cells, TRANSPORT_ADD, exclusive, &phase, request));
    OK(transport_pusher_create(phase, true, &pusher));
    OK(transport_push(pusher, CELLS, targets, indices, operands, NULL));
    expect(pusher, 0, 1);
    OK(transport_pusher_create(phase, false, &pusher));
    for (size_t i = 0, pushed; i < CELLS; i += pushed) {
        OK(transport_push(pusher, CELLS - i, targets + i, indices + i, operands + i, &pushed));
        OK(transport_progress(world, NULL));
    }
    OK(transport_pusher_free(pusher));
    OK(transport_phase_finish(&phase, &cells, request));

    OK(transport_phase_begin(&cells, TRANSPORT_LOAD, exclusive, &phase, request));
    OK(transport_pusher_create(phase, true, &pusher));
    OK(transport_push(pusher, CELLS, targets, indices, NULL, NULL));
    expect(pusher, 0, 3);
    OK(transport_phase_finish(&phase, &cells, request));
    OK(transport_get(cells, left, 0, operands, sizeof *operands, request));
    CHECK(operands[0] == 3 * (CELLS - 1));
    OK(transport_region_free(cells));
}

static void test_failures(void) {
    transport_region *cells = make_cells(TRANSPORT_F32, 1, TRANSPORT_ADD);
    transport_phase *phase;
    FAILS(transport_phase_begin(&cells, TRANSPORT_MAX, true, &phase, request), INVALID, "declared");
    CHECK(cells && !phase);
    FAILS(transport_phase_finish(&phase, &cells, request), INVALID, "`phase`");
    OK(transport_phase_begin(&cells, TRANSPORT_ADD, true, &phase, request));
    OK(transport_barrier(world, request));
    if (me == 0) OK(transport_phase_free(phase));
    else CHECK(settled(transport_phase_finish(&phase, &cells, request)) != TRANSPORT_OK && !cells);
}

void test_aggregation(void) {
    test_round_trip(true);
    test_round_trip(false);
    test_failures();
}
