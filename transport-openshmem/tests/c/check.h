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

/* The specification's tables, apart from the library's own. */
#define INTS(X, ...) X(int, _int, __VA_ARGS__) X(long, _long, __VA_ARGS__) X(long long, _longlong, __VA_ARGS__)
#define BITWISE_TYPES(X, ...)                                                                      \
    X(unsigned, _uint, __VA_ARGS__) X(unsigned long, _ulong, __VA_ARGS__)                          \
    X(unsigned long long, _ulonglong, __VA_ARGS__) X(int32_t, _int32, __VA_ARGS__)                 \
    X(int64_t, _int64, __VA_ARGS__) X(uint32_t, _uint32, __VA_ARGS__) X(uint64_t, _uint64, __VA_ARGS__)
#define AMO_TYPES(X, ...)                                                                          \
    INTS(X, __VA_ARGS__) BITWISE_TYPES(X, __VA_ARGS__) X(size_t, _size, __VA_ARGS__)               \
    X(ptrdiff_t, _ptrdiff, __VA_ARGS__)
#define EXTENDED_TYPES(X, ...) AMO_TYPES(X, __VA_ARGS__) X(float, _float, __VA_ARGS__) X(double, _double, __VA_ARGS__)
#define WAIT_TYPES(X, ...) AMO_TYPES(X, __VA_ARGS__) X(short, _short, __VA_ARGS__) X(unsigned short, _ushort, __VA_ARGS__)
#define NARROW_TYPES(X, ...)                                                                       \
    X(unsigned char, _uchar, __VA_ARGS__) X(unsigned short, _ushort, __VA_ARGS__)                  \
    X(int8_t, _int8, __VA_ARGS__) X(int16_t, _int16, __VA_ARGS__) X(uint8_t, _uint8, __VA_ARGS__)  \
    X(uint16_t, _uint16, __VA_ARGS__)
#define LOGICAL_TYPES(X, ...) BITWISE_TYPES(X, __VA_ARGS__) NARROW_TYPES(X, __VA_ARGS__) X(size_t, _size, __VA_ARGS__)
#define RMA_TYPES(X, ...)                                                                          \
    EXTENDED_TYPES(X, __VA_ARGS__) NARROW_TYPES(X, __VA_ARGS__) X(char, _char, __VA_ARGS__)        \
    X(signed char, _schar, __VA_ARGS__) X(short, _short, __VA_ARGS__) X(long double, _longdouble, __VA_ARGS__)
#define ARITHMETIC_TYPES(X, ...)                                                                   \
    RMA_TYPES(X, __VA_ARGS__) X(float _Complex, _complexf, __VA_ARGS__) X(double _Complex, _complexd, __VA_ARGS__)

#define RUN(T, N, test) test##N();

extern int me, pes, left, right;

void test_atomics(void), test_collectives(void), test_memory(void), test_teams(void),
    test_transfers(void), test_waits(void), test_progress(void);

#endif
