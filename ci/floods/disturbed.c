/* Checked traffic in ranks that fork with messages in flight, and whose system calls are interrupted
 * by a signal every 200 microseconds, from before MPI_Init to after MPI_Finalize.
 *
 *   disturbed ROUNDS    on two or more ranks
 */
#include "trial.h"
#include <errno.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { LARGEST = 2 << 20 };

static int out[LARGEST], in[LARGEST];
static volatile sig_atomic_t signals;

static void count_signal(int number) { signals += number == SIGALRM; }

/* The child scribbles on its copy of the buffers, and then ends in one of three ways. */
static pid_t start_child(int round, int count) {
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child) return child;
    memset(out, 0xff, sizeof(int) * (size_t)count);
    memset(in, 0xff, sizeof(int) * (size_t)count);
    if (round % 3 == 0) execlp("true", "true", NULL);
    if (round % 3 == 1) exit(0);
    usleep(5000);
    _exit(0);
}

static void reap(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0) REQUIRE(errno == EINTR);
    REQUIRE(status == 0);
}

static void exchange(int round, int count) {
    int left = (rank + size - 1) % size;
    MPI_Request both[2];
    MPI_Status statuses[2];
    for (int at = 0; at < count; at++) out[at] = at + round + rank;
    MPI_Irecv(in, count, MPI_INT, left, 0, WORLD, both);
    MPI_Isend(out, count, MPI_INT, (rank + 1) % size, 0, WORLD, both + 1);
    pid_t child = start_child(round, count);
    MPI_Waitall(2, both, statuses);
    for (int at = 0; at < count; at++) REQUIRE(in[at] == at + round + left);
    MPI_Allreduce(out, in, count, MPI_INT, MPI_MAX, WORLD);
    for (int at = 0; at < count; at++) REQUIRE(in[at] == at + round + size - 1);
    reap(child);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    int rounds = atoi(argv[1]), *tally;
    /* Without SA_RESTART. */
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    start();
    MPI_Win window;
    MPI_Win_allocate(sizeof *tally, 1, MPI_INFO_NULL, WORLD, &tally, &window);
    *tally = 0;
    for (int round = 0; round < rounds; round++) {
        exchange(round, LARGEST >> round % 22);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Accumulate(&(int){1}, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_fence(0, window);
    REQUIRE(rank != 0 || *tally == rounds * size);
    MPI_Win_free(&window);
    MPI_Finalize();
    REQUIRE(signals > 0);
    if (rank == 0) printf("right after %d forks and %d signals\n", rounds, signals);
    return 0;
}
