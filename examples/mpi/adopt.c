/* An MPI program that lends transport its communicators, and goes on using them itself. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <transport.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == TRANSPORT_OK)

static void check(bool holds, const char *condition, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s is false (%s)\n", line, condition, transport_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static transport_status adopt(MPI_Comm comm, const char *backend, const char *setting,
                              transport_team **world) {
    transport_options options = {sizeof options, backend, (const char *[]){setting, NULL}};
    return transport_init_mpi(&options, MPI_Comm_c2f(comm), world);
}

static void end(transport_team *world) {
    OK(transport_finalize(world));
    OK(transport_team_free(world));
}

/* The ranks race to claim a cell of the host's own memory, and MPI counts the winners. */
static void elect(transport_team *world, MPI_Comm comm) {
    int rank, winners;
    size_t ours;
    MPI_Comm_rank(comm, &rank);
    OK(transport_team_rank(world, &ours));
    CHECK(ours == (size_t)rank);

    uint64_t cell = 0, vacant = 0, claim = ours + 1, old;
    transport_region *region, *cells;
    OK(transport_region_attach(world, &cell, sizeof cell, &region, NULL));
    OK(transport_region_atomics(region, TRANSPORT_U64, TRANSPORT_COMPARE_SWAP, &cells, NULL));
    OK(transport_region_free(region));
    OK(transport_atomic(cells, 0, 0, TRANSPORT_COMPARE_SWAP, 1, &claim, &vacant, &old, NULL));
    /* A rank that blocks in MPI serves none of our traffic, so that must be over first. */
    OK(transport_region_detach(cells, NULL));
    OK(transport_region_free(cells));

    MPI_Allreduce(&(int){old == vacant}, &winners, 1, MPI_INT, MPI_SUM, comm);
    MPI_Bcast(&cell, 1, MPI_UINT64_T, 0, comm);
    CHECK(winners == 1 && cell == (old == vacant ? claim : old));
}

static void *send_from_another_thread(void *world) {
    CHECK(transport_send(world, 0, 0, NULL, 0, NULL) == TRANSPORT_ERROR_INVALID);
    CHECK(strstr(transport_last_error(), "MPI_THREAD_SERIALIZED"));
    return NULL;
}

/* What MPI_THREAD_FUNNELED forbids is refused, and the world goes on. */
static void try_other_threads(transport_team *world, int rank) {
    transport_team *refused;
    CHECK(adopt(MPI_COMM_WORLD, "mpi", "TRANSPORT_PROGRESS=thread", &refused) != TRANSPORT_OK);
    CHECK(strstr(transport_last_error(), "MPI_THREAD_MULTIPLE"));
    pthread_t thread;
    if (rank == 0) return;
    CHECK(!pthread_create(&thread, NULL, send_from_another_thread, world));
    CHECK(!pthread_join(thread, NULL));
}

int main(int argc, char **argv) {
    bool multiple = argc > 1 && !strcmp(argv[1], "multiple");
    int wanted = multiple ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, level, rank, size, heard;
    MPI_Init_thread(&argc, &argv, wanted, &level);
    CHECK(level == wanted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);

    /* This would take any message of ours that strayed onto the host's communicator. */
    MPI_Request wildcard;
    MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &wildcard);

    /* Two worlds at once, and then a third after them, on another backend. */
    transport_team *all, *some, *later;
    OK(adopt(MPI_COMM_WORLD, "mpi", multiple ? "TRANSPORT_PROGRESS=thread" : NULL, &all));
    OK(adopt(half, "mpi", NULL, &some));
    if (!multiple) try_other_threads(all, rank);
    elect(some, half);
    elect(all, MPI_COMM_WORLD);
    end(some);
    end(all);
    OK(adopt(half, "shm", NULL, &later));
    elect(later, half);
    end(later);

    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
    MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
    CHECK(heard == (rank + size - 1) % size);
    MPI_Comm_free(&half);
    if (rank == 0) printf("ok: three worlds inside an MPI job of %d ranks\n", size);
    return MPI_Finalize();
}
