/* A job that is in a known phase when a fault comes, and checks every byte that it moves.
 *
 *   phases PHASE                       prints "ready RANK PID", then stays in the phase until it is ended
 *   phases PHASE ROUNDS                goes through it that often, and prints "correct"
 *   phases PHASE ROUNDS files SPARE    the same, but rank 1 enters it with SPARE file descriptors left
 *   phases PHASE ROUNDS memlock BYTES  the same, but rank 1 enters it with that limit on locked memory
 *
 * The phases are start-up, small, large, collective, epoch and shutdown. To stay in the first or the
 * last, rank 1 holds back from MPI_Init or MPI_Finalize until it gets SIGUSR1.
 */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LARGE = 5 << 17, MEDIUM = 512, FILE_LIMIT = 256, WRONG = 65 };

static const char *phase, *scarce = "";
static int rank, size, left, right, rounds, allowance;
static uint64_t out[LARGE], in[LARGE];
static MPI_Win window;
static volatile sig_atomic_t released;

static int is(const char *name) { return !strcmp(phase, name); }
static void release(int signal_number) { released = signal_number; }
static uint64_t word(int from, int round, int index) {
    return (((uint64_t)round << 32) + (uint64_t)index + 1) * 0x9e3779b97f4a7c15 * (uint64_t)(from + 1);
}

static void fill(int round, int count) {
    for (int i = 0; i < count; i++) out[i] = word(rank, round, i);
}

static void expect(const uint64_t *found, int from, int round, int count) {
    for (int i = 0; i < count; i++) {
        if (found[i] == word(from, round, i)) continue;
        fprintf(stderr, "WRONG word %d of round %d at rank %d\n", i, round, rank);
        MPI_Abort(MPI_COMM_WORLD, WRONG);
    }
}

static void pass(int round, int count) {
    fill(round, count);
    MPI_Sendrecv(out, count, MPI_UINT64_T, right, 0, in, count, MPI_UINT64_T, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    expect(in, left, round, count);
}

static void add_up(int round) {
    fill(round, MEDIUM);
    MPI_Allreduce(out, in, MEDIUM, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    expect(in, size * (size + 1) / 2 - 1, round, MEDIUM);
}

static void put_and_get_back(int round) {
    fill(round, MEDIUM);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
    MPI_Put(out, MEDIUM, MPI_UINT64_T, right, 0, MEDIUM, MPI_UINT64_T, window);
    MPI_Win_flush(right, window);
    MPI_Get(out + MEDIUM, MEDIUM, MPI_UINT64_T, right, 0, MEDIUM, MPI_UINT64_T, window);
    MPI_Win_unlock(right, window);
    expect(out + MEDIUM, rank, round, MEDIUM);
}

static void step(int round) {
    if (is("collective")) add_up(round);
    else if (is("epoch")) put_and_get_back(round);
    else pass(round, is("large") ? LARGE : 1);
}

static void run_short(void) {
    if (rank != 1) return;
    if (!strcmp(scarce, "memlock")) setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){allowance, allowance});
    if (strcmp(scarce, "files")) return;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){FILE_LIMIT, FILE_LIMIT});
    int taken[FILE_LIMIT], count = 0;
    while ((taken[count] = open("/dev/null", O_RDONLY)) >= 0) count++;
    for (int spared = 0; spared < allowance; spared++) close(taken[--count]);
}

static void announce(void) {
    printf("ready %d %d\n", rank, (int)getpid());
    fflush(stdout);
}

/* Begins start-up or shutdown. */
static void reach_edge(void) {
    run_short();
    if (rounds) return;
    announce();
    while (rank == 1 && !released) usleep(20000);
}

static void traffic(void) {
    int at_edge = is("start-up") || is("shutdown");
    if (!at_edge) run_short();
    if (is("epoch")) MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    /* Enough for a communicator to move its collectives to shared memory. */
    int round = 0, lead_in = is("large") ? 1 : 20;
    while (round < (rounds ? rounds : lead_in)) step(round++);
    if (!rounds && !at_edge) announce();
    for (; !rounds && !is("shutdown"); usleep(1000)) step(round++);
    if (is("epoch")) MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    phase = argv[1];
    if (argc > 2) rounds = atoi(argv[2]);
    if (argc > 4) scarce = argv[3], allowance = atoi(argv[4]);
    signal(SIGUSR1, release);
    rank = atoi(getenv("PMI_RANK"));
    if (is("start-up")) reach_edge();
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    traffic();
    if (is("shutdown")) reach_edge();
    MPI_Finalize();
    if (rank == 0) puts("correct");
    return 0;
}
