/* The table of types from which all typed routines are declared and defined.
 *
 * Each list calls X(TYPE, _NAME, ...). Names start with an underscore so that no macro of the program
 * replaces them. A DISTINCT list has no type twice, as type-generic routines need. */
#ifndef SHMEM_TYPES_H
#define SHMEM_TYPES_H

#define SHMEM_INTS_(X, ...)                                                                        \
    X(int, _int, __VA_ARGS__) X(long, _long, __VA_ARGS__) X(long long, _longlong, __VA_ARGS__)
#define SHMEM_UINTS_(X, ...)                                                                       \
    X(unsigned int, _uint, __VA_ARGS__) X(unsigned long, _ulong, __VA_ARGS__)                      \
    X(unsigned long long, _ulonglong, __VA_ARGS__)
#define SHMEM_FLOATS_(X, ...) X(float, _float, __VA_ARGS__) X(double, _double, __VA_ARGS__)
#define SHMEM_SHORTS_(X, ...) X(short, _short, __VA_ARGS__) X(unsigned short, _ushort, __VA_ARGS__)
#define SHMEM_NARROW_(X, ...) X(int8_t, _int8, __VA_ARGS__) X(int16_t, _int16, __VA_ARGS__)
#define SHMEM_UNARROW_(X, ...) X(uint8_t, _uint8, __VA_ARGS__) X(uint16_t, _uint16, __VA_ARGS__)
#define SHMEM_WIDE_(X, ...) X(int32_t, _int32, __VA_ARGS__) X(int64_t, _int64, __VA_ARGS__)
#define SHMEM_UWIDE_(X, ...) X(uint32_t, _uint32, __VA_ARGS__) X(uint64_t, _uint64, __VA_ARGS__)
#define SHMEM_COMPLEX_(X, ...)                                                                     \
    X(float _Complex, _complexf, __VA_ARGS__) X(double _Complex, _complexd, __VA_ARGS__)

/* Atomics. */
#define SHMEM_AMO_DISTINCT_(X, ...) SHMEM_INTS_(X, __VA_ARGS__) SHMEM_UINTS_(X, __VA_ARGS__)
#define SHMEM_AMO_(X, ...)                                                                         \
    SHMEM_AMO_DISTINCT_(X, __VA_ARGS__) SHMEM_WIDE_(X, __VA_ARGS__) SHMEM_UWIDE_(X, __VA_ARGS__)   \
    X(size_t, _size, __VA_ARGS__) X(ptrdiff_t, _ptrdiff, __VA_ARGS__)
#define SHMEM_EXTENDED_DISTINCT_(X, ...)                                                           \
    SHMEM_AMO_DISTINCT_(X, __VA_ARGS__) SHMEM_FLOATS_(X, __VA_ARGS__)
#define SHMEM_EXTENDED_(X, ...) SHMEM_AMO_(X, __VA_ARGS__) SHMEM_FLOATS_(X, __VA_ARGS__)
#define SHMEM_BITWISE_DISTINCT_(X, ...) SHMEM_UINTS_(X, __VA_ARGS__) SHMEM_WIDE_(X, __VA_ARGS__)
#define SHMEM_BITWISE_(X, ...) SHMEM_BITWISE_DISTINCT_(X, __VA_ARGS__) SHMEM_UWIDE_(X, __VA_ARGS__)

/* Waits and tests. */
#define SHMEM_WAIT_DISTINCT_(X, ...) SHMEM_AMO_DISTINCT_(X, __VA_ARGS__) SHMEM_SHORTS_(X, __VA_ARGS__)
#define SHMEM_WAIT_(X, ...) SHMEM_AMO_(X, __VA_ARGS__) SHMEM_SHORTS_(X, __VA_ARGS__)

/* Transfers, the collectives that move data, and minimum and maximum. */
#define SHMEM_NOT_ATOMIC_(X, ...)                                                                  \
    SHMEM_SHORTS_(X, __VA_ARGS__) X(char, _char, __VA_ARGS__) X(signed char, _schar, __VA_ARGS__)  \
    X(unsigned char, _uchar, __VA_ARGS__) X(long double, _longdouble, __VA_ARGS__)
#define SHMEM_RMA_DISTINCT_(X, ...)                                                                \
    SHMEM_EXTENDED_DISTINCT_(X, __VA_ARGS__) SHMEM_NOT_ATOMIC_(X, __VA_ARGS__)
#define SHMEM_RMA_(X, ...)                                                                         \
    SHMEM_EXTENDED_(X, __VA_ARGS__) SHMEM_NOT_ATOMIC_(X, __VA_ARGS__)                              \
    SHMEM_NARROW_(X, __VA_ARGS__) SHMEM_UNARROW_(X, __VA_ARGS__)

/* The other reductions. */
#define SHMEM_ARITHMETIC_DISTINCT_(X, ...)                                                         \
    SHMEM_RMA_DISTINCT_(X, __VA_ARGS__) SHMEM_COMPLEX_(X, __VA_ARGS__)
#define SHMEM_ARITHMETIC_(X, ...) SHMEM_RMA_(X, __VA_ARGS__) SHMEM_COMPLEX_(X, __VA_ARGS__)
#define SHMEM_LOGICAL_DISTINCT_(X, ...)                                                            \
    SHMEM_BITWISE_DISTINCT_(X, __VA_ARGS__) SHMEM_NARROW_(X, __VA_ARGS__)                          \
    X(unsigned char, _uchar, __VA_ARGS__) X(unsigned short, _ushort, __VA_ARGS__)
#define SHMEM_LOGICAL_(X, ...)                                                                     \
    SHMEM_LOGICAL_DISTINCT_(X, __VA_ARGS__) SHMEM_UNARROW_(X, __VA_ARGS__)                         \
    SHMEM_UWIDE_(X, __VA_ARGS__) X(size_t, _size, __VA_ARGS__)

/* The deprecated reductions over active sets. */
#define SHMEM_OLD_LOGICAL_(X, ...) SHMEM_INTS_(X, __VA_ARGS__) X(short, _short, __VA_ARGS__)
#define SHMEM_OLD_ORDERED_(X, ...)                                                                 \
    SHMEM_OLD_LOGICAL_(X, __VA_ARGS__) SHMEM_FLOATS_(X, __VA_ARGS__)                               \
    X(long double, _longdouble, __VA_ARGS__)
#define SHMEM_OLD_ARITHMETIC_(X, ...) SHMEM_OLD_ORDERED_(X, __VA_ARGS__) SHMEM_COMPLEX_(X, __VA_ARGS__)

/* Routines that are named by a number of bits: X(BITS, ...). */
#define SHMEM_SIZES_(X, ...)                                                                       \
    X(8, __VA_ARGS__) X(16, __VA_ARGS__) X(32, __VA_ARGS__) X(64, __VA_ARGS__) X(128, __VA_ARGS__)

#endif
