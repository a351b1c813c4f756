/* The program that the launcher's checks run.
 *
 *   trial               starts, meets at a barrier and ends
 *   trial ring [ROUNDS] passes checked messages of many sizes round the ranks
 *   trial late SECONDS  sends the last rank a first message while it makes no MPI call for that long
 *   trial files         has rank 1 use up its file descriptors before its first message
 *   trial PHASE         prints "ready RANK PID", then stays in that phase until it is ended
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LARGE = 4 << 20 };

static int rank, size;
static unsigned char out[LARGE], in[LARGE];

static void pass(int bytes) {
    MPI_Sendrecv(out, bytes, MPI_BYTE, (rank + 1) % size, 0, in, bytes, MPI_BYTE,
                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void ring(int rounds) {
    int left = (rank + size - 1) % size;
    for (int round = 0; round < rounds; round++) {
        for (int bytes = 1; bytes <= LARGE / 16; bytes *= 8) {
            for (int i = 0; i < bytes; i++) out[i] = (unsigned char)(i % 251 + rank + round);
            pass(bytes);
            for (int i = 0; i < bytes; i++)
                if (in[i] != (unsigned char)(i % 251 + left + round)) MPI_Abort(MPI_COMM_WORLD, 65);
        }
    }
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    printf("%d/%d %s\n", rank, size, host);
}

static void late(int seconds) {
    int word = rank == 0 ? 42 : 0;
    if (rank == 0) MPI_Ssend(&word, 1, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
    if (rank == size - 1) {
        sleep((unsigned)seconds);
        MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        printf("received %d\n", word);
    }
}

static void exhaust_files(void) {
    if (rank == 1) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256});
        while (open("/dev/null", O_RDONLY) >= 0) {}
    } else {
        sleep(2);
    }
    ring(1);
}

static void announce(int who) {
    printf("ready %d %d\n", who, (int)getpid());
    fflush(stdout);
}

static void stay_in(const char *phase) {
    MPI_Win window = MPI_WIN_NULL;
    if (!strcmp(phase, "epoch")) MPI_Win_create(in, LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    pass(1);
    announce(rank);
    if (!strcmp(phase, "shutdown")) {
        while (rank == 1) pause();
        return;
    }
    for (;; usleep(1000)) {
        if (!strcmp(phase, "small")) {
            pass(8);
        } else if (!strcmp(phase, "large")) {
            pass(LARGE);
        } else if (!strcmp(phase, "collective")) {
            MPI_Allreduce(out, in, 4096, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
        } else {
            int right = (rank + 1) % size;
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
            MPI_Put(out, 4096, MPI_BYTE, right, 0, 4096, MPI_BYTE, window);
            MPI_Win_unlock(right, window);
        }
    }
}

int main(int argc, char **argv) {
    const char *what = argc > 1 ? argv[1] : "";
    int count = argc > 2 ? atoi(argv[2]) : 1;
    if (!strcmp(what, "start-up")) {
        rank = atoi(getenv("PMI_RANK"));
        announce(rank);
        while (rank == 1) pause();
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (!*what) MPI_Barrier(MPI_COMM_WORLD);
    else if (!strcmp(what, "ring")) ring(count);
    else if (!strcmp(what, "late")) late(count);
    else if (!strcmp(what, "files")) exhaust_files();
    else stay_in(what);
    MPI_Finalize();
    return 0;
}
