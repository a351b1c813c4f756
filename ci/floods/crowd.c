/* Checked alltoalls, with blocks small enough to be relayed and large enough to go straight to each rank. */
#include "trial.h"

enum { LARGEST = 512 };

static int word(int from, int to, int at) { return (from * size + to) * LARGEST + at; }

int main(void) {
    start();
    int *out = malloc(sizeof(int) * LARGEST * (size_t)size), *in = malloc(sizeof(int) * LARGEST * (size_t)size);
    for (int count = 1; count <= LARGEST; count *= LARGEST) {
        for (int at = 0; at < count * size; at++) out[at] = word(rank, at / count, at % count);
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        for (int at = 0; at < count * size; at++) REQUIRE(in[at] == word(at / count, rank, at % count));
    }
    /* A ring is mapped by two ranks. */
    long held = held_bytes("RssAnon:") + held_bytes("RssShmem:") / 2, total;
    MPI_Reduce(&held, &total, 1, MPI_LONG, MPI_SUM, 0, WORLD);
    if (rank == 0) printf("%d ranks finished their alltoalls in %ld MiB\n", size, total >> 20);
    return MPI_Finalize();
}
