/* Checks one-sided calls on each kind of window, over whichever transport the job uses.
 *
 *   trial [SECONDS]   how long the passive target computes; 2 unless given
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ITEMS = 1 << 16, ROUNDS = 50 };
enum kind { CREATED, ALLOCATED, DYNAMIC, KINDS };
static const char *const names[KINDS] = {"created", "allocated", "dynamic"};

static int rank, size;
static long out[ITEMS], in[ITEMS];

struct window {
    MPI_Win win;
    long *part;
    MPI_Aint *bases; /* the displacement, in bytes, of each rank's part */
};

#define EXPECT(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "rank %d, line %d: %s is false\n", rank, __LINE__, #condition); \
            MPI_Abort(MPI_COMM_WORLD, 1); \
        } \
    } while (0)

/* Not MPI_Wtime, since a computing target must make no MPI call. */
static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static struct window make(enum kind kind) {
    struct window w = {.bases = calloc(size, sizeof(MPI_Aint))};
    if (kind == ALLOCATED) {
        MPI_Win_allocate(sizeof out, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.part, &w.win);
        return w;
    }
    w.part = malloc(sizeof out);
    if (kind == CREATED) {
        MPI_Win_create(w.part, sizeof out, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        return w;
    }
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
    MPI_Win_attach(w.win, w.part, sizeof out);
    MPI_Get_address(w.part, &w.bases[rank]);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, w.bases, 1, MPI_AINT, MPI_COMM_WORLD);
    return w;
}

static void put_and_get(struct window w) {
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (int count = 1; count <= ITEMS; count *= 16) {
        for (int i = 0; i < count; i++) out[i] = 1000003L * rank + i + count;
        MPI_Win_fence(0, w.win);
        MPI_Put(out, count, MPI_LONG, right, w.bases[right], count, MPI_LONG, w.win);
        MPI_Win_fence(0, w.win);
        for (int i = 0; i < count; i++) EXPECT(w.part[i] == 1000003L * left + i + count);
        MPI_Get(in, count, MPI_LONG, right, w.bases[right], count, MPI_LONG, w.win);
        MPI_Win_fence(0, w.win);
        for (int i = 0; i < count; i++) EXPECT(in[i] == out[i]);
    }
    MPI_Datatype alternate;
    MPI_Type_vector(ITEMS / 2, 1, 2, MPI_LONG, &alternate);
    MPI_Type_commit(&alternate);
    MPI_Get(in, ITEMS / 2, MPI_LONG, right, w.bases[right], 1, alternate, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    for (int i = 0; i < ITEMS / 2; i++) EXPECT(in[i] == out[2 * i]);
    MPI_Type_free(&alternate);
}

/* Every rank, rank 0 too, counts one word of rank 0's by atomics and the next under its lock. */
static void contend(struct window w) {
    long one = 1, seen;
    MPI_Aint atomic = w.bases[0], locked = atomic + sizeof(long);
    w.part[0] = w.part[1] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, atomic, MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        long expected, next;
        do {
            expected = seen;
            next = expected + 1;
            MPI_Compare_and_swap(&next, &expected, &seen, MPI_LONG, 0, atomic, w.win);
            MPI_Win_flush(0, w.win);
        } while (seen != expected);
    }
    MPI_Win_unlock_all(w.win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Get(&seen, 1, MPI_LONG, 0, locked, 1, MPI_LONG, w.win);
        MPI_Win_flush(0, w.win);
        seen++;
        MPI_Put(&seen, 1, MPI_LONG, 0, locked, 1, MPI_LONG, w.win);
        MPI_Win_unlock(0, w.win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) EXPECT(w.part[0] == 2 * ROUNDS * size && w.part[1] == ROUNDS * size);
}

/* The target computes until the origin's second epoch has set a flag, and for `seconds` at least.
 * A library that needs the target's help never ends this. Returns the first epoch's time. */
static double put_to_a_busy_target(struct window w, double seconds) {
    int target = size - 1;
    long value = 42;
    volatile long *part = w.part;
    part[0] = part[1] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now(), taken = 0;
    if (rank == target) {
        while (part[1] == 0 || now() - start < seconds) continue;
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w.win);
        EXPECT(part[0] == value);
        MPI_Win_unlock(rank, w.win);
    } else if (rank == 0) {
        while (now() - start < seconds / 10) continue;
        for (int word = 0; word < 2; word++) {
            start = now();
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
            MPI_Put(&value, 1, MPI_LONG, target, w.bases[target] + word * sizeof(long), 1, MPI_LONG, w.win);
            MPI_Win_unlock(target, w.win);
            if (word == 0) taken = now() - start;
        }
    }
    return taken;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    EXPECT(size > 1);
    double seconds = argc > 1 ? atof(argv[1]) : 2;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = make(kind);
        put_and_get(w);
        contend(w);
        double taken = put_to_a_busy_target(w, seconds);
        MPI_Win_free(&w.win);
        if (kind != ALLOCATED) free(w.part);
        free(w.bases);
        if (rank == 0)
            printf("%s window: correct; a locked put to a rank that computes for %g s took %.3f ms\n",
                   names[kind], seconds, 1e3 * taken);
    }
    return MPI_Finalize();
}
