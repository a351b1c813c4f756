/* Sends from and into the same addresses again and again, while their pages are replaced in every
 * way that a program can. A registration that outlived its pages would carry an old round's bytes. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LEN = 256 << 10, PART = 64 << 10 };
enum { UNTOUCHED, REUSED, UNMAPPED, PART_REPLACED, DISCARDED, MOVED_OVER, FORKED, REUSED_AGAIN, ROUNDS };

static char *map(char *at, size_t len) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    return mmap(at, len, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static void disturb(char *buffer, int round) {
    switch (round) {
    case UNMAPPED:
        munmap(buffer, LEN);
        map(buffer, LEN);
        break;
    case PART_REPLACED:
        map(buffer + PART, PART);
        break;
    case DISCARDED:
        madvise(buffer, LEN, MADV_DONTNEED);
        break;
    case MOVED_OVER:
        mremap(map(NULL, LEN), LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, buffer);
        break;
    case FORKED:
        /* While the child lives, a write could move the parent to a copy of each page. */
        if (fork() == 0) {
            sleep(1);
            _exit(0);
        }
        break;
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *buffer = map(NULL, LEN);
    for (int round = UNTOUCHED; round < ROUNDS; round++) {
        disturb(buffer, round);
        if (round != UNTOUCHED)
            memset(buffer, rank == 0 ? round : -1, LEN);
        if (rank == 0) {
            MPI_Send(buffer, LEN, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            continue;
        }
        MPI_Recv(buffer, LEN, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (buffer[0] != round || memcmp(buffer, buffer + 1, LEN - 1) != 0) {
            printf("round %d brought stale bytes\n", round);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    wait(NULL);
    MPI_Finalize();
    return 0;
}
