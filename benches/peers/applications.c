/* MPI: word count and sort bucketed by hand over MPI_Alltoallv, and a stencil with non-blocking halo
 * exchange. The input, tables and inner loops are those of benches/src/pgas.
 * MPI's default handlers end the job on any error, so no return code needs checking. */
#include "peer.h"

#include <mpi.h>
#include <sys/mman.h>

static int rank, ranks;
static bool right = true;

static double barrier_ns(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    return peer_now_ns();
}

/* Word count. */

/* Bytes of text in one round: few enough that the buckets stay in cache. */
enum { CHUNK = 1 << 17, LONGEST_WORD = 10 };
#define EMPTY_HASH 0xcbf29ce484222325
#define HASH_ON(hash, byte) (((hash) ^ (byte)) * 0x100000001b3)

struct entry { uint64_t hash, count; size_t start, len; };
struct table { struct entry *entries; size_t size, used, letters_used; unsigned char *letters; };

static struct table new_table(void) {
    struct table table = {calloc(1024, sizeof(struct entry)), 1024, 0, 0, malloc(LONGEST_WORD << 16)};
    peer_require(table.entries && table.letters, "malloc");
    return table;
}

static __attribute__((cold)) void insert(struct table *table, size_t at, uint64_t hash,
                                         const unsigned char *word, size_t len) {
    table->entries[at] = (struct entry){hash, 1, table->letters_used, len};
    memcpy(table->letters + table->letters_used, word, len);
    table->letters_used += len;
    if (2 * ++table->used <= table->size) return;
    struct entry *old = table->entries;
    table->size *= 2;
    peer_require((table->entries = calloc(table->size, sizeof *old)), "calloc");
    for (size_t i = 0; i < table->size / 2; i++) {
        if (!old[i].count) continue;
        for (at = old[i].hash % table->size; table->entries[at].count;) at = (at + 1) % table->size;
        table->entries[at] = old[i];
    }
    free(old);
}

static inline void add_word(struct table *table, const unsigned char *word, size_t len) {
    uint64_t hash = EMPTY_HASH;
    for (size_t i = 0; i < len; i++) hash = HASH_ON(hash, word[i]);
    for (size_t at = hash, mask = table->size - 1;; at++) {
        struct entry *entry = &table->entries[at & mask];
        if (!entry->count) return insert(table, at & mask, hash, word, len);
        if (entry->hash == hash && entry->len == len && !memcmp(table->letters + entry->start, word, len)) {
            entry->count++;
            return;
        }
    }
}

static size_t generate_text(int of, size_t words, unsigned char *text) {
    size_t len = 0;
    for (size_t i = 0; i < words; i++) {
        uint64_t bits = peer_random(of, i), least = (uint64_t)1 << bits % 16;
        uint64_t letters = (least | (bits >> 32) % least) * 0x9e3779b97f4a7c15;
        for (int left = 3 + (int)(letters >> 61); left > 0; left--, letters /= 26)
            text[len++] = (unsigned char)('a' + letters % 26);
        text[len++] = ' ';
    }
    return len;
}

/* A word travels as its length and its letters. Every rank makes as many `rounds`. */
static void count_words(const unsigned char *text, size_t len, size_t rounds, struct table *table) {
    enum { ROOM = CHUNK + 64 };
    unsigned char *out = malloc((size_t)ranks * ROOM), *in = malloc((size_t)ranks * ROOM);
    int sent[ranks], received[ranks], starts[ranks];
    peer_require(out && in, "malloc");
    for (int peer = 0; peer < ranks; peer++) starts[peer] = peer * ROOM;
    for (size_t round = 1, at = 0; round <= rounds; round++) {
        memcpy(sent, starts, sizeof sent);
        for (size_t end = round * CHUNK < len ? round * CHUNK : len; at < end; at++) {
            uint64_t hash = EMPTY_HASH;
            size_t start = at;
            for (; text[at] > ' '; at++) hash = HASH_ON(hash, text[at]);
            if (at == start) continue;
            int *place = &sent[(hash >> 32) * (uint64_t)ranks >> 32];
            out[*place] = (unsigned char)(at - start);
            /* A fixed size is faster than the word's own, and both buffers have room for it. */
            memcpy(out + *place + 1, text + start, 16);
            *place += 1 + (int)(at - start);
        }
        for (int peer = 0; peer < ranks; peer++) sent[peer] -= starts[peer];
        MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
        MPI_Alltoallv(out, sent, starts, MPI_BYTE, in, received, starts, MPI_BYTE, MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; peer++)
            for (unsigned char *word = in + starts[peer], *end = word + received[peer]; word < end;
                 word += 1 + *word)
                add_word(table, word + 1, *word);
    }
    free(out);
    free(in);
}

static uint64_t checksum(struct table table) {
    uint64_t sum = 0;
    for (struct entry *entry = table.entries; entry < table.entries + table.size; entry++)
        if (entry->count) sum += HASH_ON(entry->hash, entry->count);
    return sum;
}

static double word_count(size_t words) {
    unsigned char *text = peer_alloc(words * (LONGEST_WORD + 1) + 16);
    uint64_t len = generate_text(rank, words, text), rounds = (len + CHUNK - 1) / CHUNK;
    MPI_Allreduce(MPI_IN_PLACE, &rounds, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
    struct table warm_up = new_table(), table = new_table(), serial = new_table();
    count_words(text, len, rounds, &warm_up);
    double start = barrier_ns();
    count_words(text, len, rounds, &table);
    double elapsed = barrier_ns() - start;

    uint64_t sum = checksum(table);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (int of = 0; of < ranks; of++)
        for (size_t at = 0, first = 0, end = generate_text(of, words, text); at < end; at++)
            if (text[at] == ' ') {
                add_word(&serial, text + first, at - first);
                first = at + 1;
            }
    right = sum == checksum(serial);
    return (double)words / elapsed * 1e3;
}

/* Sort. */

enum { SAMPLES = 256, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS, KEY_CHUNK = 1 << 15 };

static int key_order(const void *a, const void *b) {
    return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* After its three passes the result is in `spare`. */
static void radix_sort(uint32_t *keys, uint32_t *spare, size_t count) {
    size_t places[3][DIGITS] = {0};
    for (size_t i = 0; i < count; i++)
        for (int pass = 0; pass < 3; pass++) places[pass][(keys[i] >> pass * DIGIT_BITS) % DIGITS]++;
    for (int pass = 0; pass < 3; pass++) {
        size_t *place = places[pass];
        for (size_t digit = 0, start = 0; digit < DIGITS; digit++) {
            start += place[digit];
            place[digit] = start - place[digit];
        }
        for (size_t i = 0; i < count; i++) spare[place[(keys[i] >> pass * DIGIT_BITS) % DIGITS]++] = keys[i];
        uint32_t *done = spare;
        spare = keys;
        keys = done;
    }
}

/* How many splitters are at most `key`, without a branch that depends on it. */
static inline int owner_of(const uint32_t *splitters, int count, uint32_t key) {
    if (count == 0) return 0;
    int base = 0;
    for (; count > 1; count -= count / 2) base += splitters[base + count / 2] <= key ? count / 2 : 0;
    return base + (splitters[base] <= key);
}

/* Leaves this rank's keys in `sorted`, and returns their number. */
static size_t sample_sort(const uint32_t *keys, size_t count, uint32_t *in, uint32_t *sorted, size_t room) {
    int each = count < SAMPLES ? (int)count : SAMPLES, owners = ranks;
    int sent[ranks], received[ranks], starts[ranks], places[ranks];
    uint32_t samples[each * ranks], splitters[ranks], *out = malloc((size_t)ranks * KEY_CHUNK * 4);
    peer_require(out, "malloc");
    MPI_Allgather(keys, each, MPI_UINT32_T, samples, each, MPI_UINT32_T, MPI_COMM_WORLD);
    qsort(samples, (size_t)(each * ranks), sizeof *samples, key_order);
    for (int peer = 0; peer < ranks; peer++) {
        splitters[peer] = samples[peer * each];
        starts[peer] = peer * KEY_CHUNK;
    }
    size_t held = 0;
    for (size_t done = 0; done < count; done += KEY_CHUNK) {
        memcpy(sent, starts, sizeof sent);
        for (size_t i = done, end = done + KEY_CHUNK < count ? done + KEY_CHUNK : count; i < end; i++)
            out[sent[owner_of(splitters + 1, owners - 1, keys[i])]++] = keys[i];
        for (int peer = 0; peer < ranks; peer++) sent[peer] -= starts[peer];
        MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; held += (size_t)received[peer++]) places[peer] = (int)held;
        peer_require(held <= room, "balancing the keys");
        MPI_Alltoallv(out, sent, starts, MPI_UINT32_T, in, received, places, MPI_UINT32_T, MPI_COMM_WORLD);
    }
    free(out);
    radix_sort(in, sorted, held);
    return held;
}

static double sort(size_t count) {
    uint32_t *keys = peer_alloc(count * 4), *in = peer_alloc(count * 8), *sorted = peer_alloc(count * 8);
    for (size_t i = 0; i < count; i++) keys[i] = (uint32_t)(peer_random(rank, i) >> 32);
    sample_sort(keys, count, in, sorted, 2 * count);
    double start = barrier_ns();
    uint64_t held = sample_sort(keys, count, in, sorted, 2 * count), before = 0;
    double elapsed = barrier_ns() - start;

    size_t total = count * (size_t)ranks;
    uint32_t *all = peer_alloc(total * 4), *serial = peer_alloc(total * 4);
    for (size_t i = 0; i < total; i++) all[i] = (uint32_t)(peer_random((int)(i / count), i % count) >> 32);
    radix_sort(all, serial, total);
    MPI_Scan(&held, &before, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    right = rank == ranks - 1 ? before == total : before <= total;
    right = right && !memcmp(sorted, serial + before - held, held * 4);
    for (size_t i = 1; i < held; i++) right &= sorted[i - 1] <= sorted[i];
    return (double)count / elapsed * 1e3;
}

/* Stencil. */

/* Rows and columns that start at `first`, with a frame of one cell, on huge pages. */
static double *new_plate(const int first[2], const int size[2], bool is_filled) {
    size_t stride = (size_t)size[1] + 2, bytes = ((size_t)size[0] + 2) * stride * 8;
    double *cells = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    peer_require(cells != MAP_FAILED, "mmap");
    /* It only saves TLB misses, so a refusal is harmless. */
    (void)madvise(cells, bytes, MADV_HUGEPAGE);
    for (int i = 0; i < size[0] && is_filled; i++)
        for (int j = 0; j < size[1]; j++)
            cells[(size_t)(i + 1) * stride + (size_t)j + 1] = 1 + ((first[0] + i) * 7 + (first[1] + j) * 13) % 100;
    return cells;
}

static void relax(const double *restrict old, double *restrict new, long stride, long top, long bottom,
                  long left, long right_end) {
    for (long i = top; i < bottom; i++)
        for (long at = i * stride + left; at < i * stride + right_end; at++)
            new[at] = 0.25 * (old[at - stride] + old[at + stride] + old[at - 1] + old[at + 1]);
}

/* The halos travel while the cells that need none are updated, or else before all are. */
static double stencil(int side, size_t steps, bool overlap) {
    int grid[2] = {0, 0}, periods[2] = {0, 0}, at[2], first[2], size[2], peers[4];
    MPI_Comm cart;
    MPI_Dims_create(ranks, 2, grid);
    MPI_Cart_create(MPI_COMM_WORLD, 2, grid, periods, 0, &cart);
    MPI_Cart_coords(cart, rank, 2, at);
    for (int d = 0; d < 2; d++) {
        MPI_Cart_shift(cart, d, 1, &peers[2 * d], &peers[2 * d + 1]);
        first[d] = side * at[d] / grid[d];
        size[d] = side * (at[d] + 1) / grid[d] - first[d];
    }
    long rows = size[0], columns = size[1], stride = columns + 2;
    MPI_Datatype column;
    MPI_Type_vector(size[0], 1, (int)stride, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    long edges[4] = {stride + 1, rows * stride + 1, stride + 1, stride + columns};
    long halos[4] = {1, (rows + 1) * stride + 1, stride, stride + columns + 1};
    long top = 1 + (peers[0] >= 0), bottom = rows + (peers[1] < 0);
    long left = 1 + (peers[2] >= 0), right_end = columns + (peers[3] < 0);

    double *plates[2] = {new_plate(first, size, true), new_plate(first, size, false)}, start = 0;
    size_t warm_up = (steps + 9) / 10, total = warm_up + steps;
    for (size_t step = 0; step < total; step++) {
        if (step == warm_up) start = barrier_ns();
        double *old = plates[step % 2], *new = plates[1 - step % 2];
        MPI_Request requests[8];
        int pending = 0;
        for (int way = 0; way < 4; way++) {
            if (peers[way] < 0) continue;
            int count = way < 2 ? size[1] : 1;
            MPI_Datatype type = way < 2 ? MPI_DOUBLE : column;
            MPI_Irecv(old + halos[way], count, type, peers[way], 0, cart, &requests[pending++]);
            MPI_Isend(old + edges[way], count, type, peers[way], 0, cart, &requests[pending++]);
        }
        if (overlap) relax(old, new, stride, top, bottom, left, right_end);
        MPI_Waitall(pending, requests, MPI_STATUSES_IGNORE);
        if (!overlap) relax(old, new, stride, top, bottom, left, right_end);
        relax(old, new, stride, 1, top, 1, columns + 1);
        relax(old, new, stride, bottom, rows + 1, 1, columns + 1);
        relax(old, new, stride, top, bottom, 1, left);
        relax(old, new, stride, top, bottom, right_end, columns + 1);
    }
    double elapsed = barrier_ns() - start;

    int origin[2] = {0, 0}, whole[2] = {side, side};
    double *serial[2] = {new_plate(origin, whole, true), new_plate(origin, whole, false)};
    for (size_t step = 0; step < total; step++)
        relax(serial[step % 2], serial[1 - step % 2], side + 2, 1, side + 1, 1, side + 1);
    for (long i = 1; i <= rows; i++)
        right &= !memcmp(plates[total % 2] + i * stride + 1,
                         serial[total % 2] + (first[0] + i) * (side + 2) + first[1] + 1, (size_t)columns * 8);
    return (double)side * side * (double)steps / ranks / elapsed * 1e3;
}

int main(int argc, char **argv) {
    struct peer_args args = peer_parse(argc, argv);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    peer_pin(rank, ranks);

    double value;
    if (peer_is(args, "word-count")) value = word_count(args.updates);
    else if (peer_is(args, "sort")) value = sort(args.updates);
    else if (peer_is(args, "stencil")) value = stencil((int)args.updates, args.iterations, false);
    else if (peer_is(args, "stencil-overlapped")) value = stencil((int)args.updates, args.iterations, true);
    else peer_usage();

    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_C_BOOL, MPI_LAND, MPI_COMM_WORLD);
    MPI_Finalize();
    return rank == 0 ? peer_print(args, value, "M/s", right) : 0;
}
