/* What the tests of the routines share. Each runs on any number of PEs. */
#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: PE %d: %s: not %s\n", __FILE__, __LINE__, me, __func__, #condition); \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

/* For the lists of shmem/types.h. */
#define RUN(T, N, test) test##N();

extern int me, pes, left, right;

void test_atomics(void), test_collectives(void), test_memory(void), test_teams(void),
    test_transfers(void), test_waits(void), test_progress(void);

#endif
