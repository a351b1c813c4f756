/* One message past 4 GiB, and gathers whose total passes 4 GiB. Runs on three ranks, in 4.5 GiB. */
#include "trial.h"
#include <stdint.h>
#include <sys/mman.h>

/* A sender's buffer is one piece of memory mapped again and again. The piece's size is no power of
 * two, so an offset that has lost its high bits reads other words. */
enum { PIECE = 129 << 16, PIECES = 510, WORDS_A_PIECE = PIECE / sizeof(uint64_t) };
static const size_t BYTES = (size_t)PIECE * PIECES, WORDS = (size_t)WORDS_A_PIECE * PIECES;

static uint64_t word(int from, size_t at) { return at % WORDS_A_PIECE * 0x9e3779b97f4a7c15 + (uint64_t)from; }

static uint64_t *repeated_piece(void) {
    int piece = memfd_create("piece", 0);
    char *all = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(ftruncate(piece, PIECE) == 0 && all != MAP_FAILED);
    for (size_t at = 0; at < BYTES; at += PIECE)
        REQUIRE(mmap(all + at, PIECE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, piece, 0) != MAP_FAILED);
    uint64_t *words = (uint64_t *)all;
    for (size_t at = 0; at < WORDS_A_PIECE; at++) words[at] = word(rank, at);
    return words;
}

/* Also spoils the words, for the next trial. */
static void check(uint64_t *words, size_t count, int from) {
    for (size_t at = 0; at < count; at++) {
        REQUIRE(words[at] == word(from, at));
        words[at] = 0;
    }
}

int main(void) {
    start();
    REQUIRE(size == 3 && BYTES > UINT32_MAX);
    uint64_t *out = repeated_piece(), *in = rank == 0 ? malloc(BYTES) : NULL;

    if (rank == 1) MPI_Send_c(out, (MPI_Count)BYTES, MPI_BYTE, 0, 0, WORLD);
    if (rank == 0) {
        MPI_Status status;
        MPI_Count count;
        MPI_Recv_c(in, (MPI_Count)BYTES, MPI_BYTE, 1, 0, WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &count);
        REQUIRE((size_t)count == BYTES);
        check(in, WORDS, 1);
        printf("a message of %zu bytes arrived intact\n", BYTES);
    }

    int third = (int)(WORDS / 3);
    MPI_Gather(out, third, MPI_UINT64_T, in, third, MPI_UINT64_T, 0, WORLD);
    for (int from = 0; from < size && rank == 0; from++) check(in + (size_t)from * third, third, from);

    /* The last block begins past 4 GiB. */
    int counts[] = {1, (int)WORDS - 2, 1}, starts[] = {0, 1, (int)WORDS - 1};
    MPI_Gatherv(out, counts[rank], MPI_UINT64_T, in, counts, starts, MPI_UINT64_T, 0, WORLD);
    for (int from = 0; from < size && rank == 0; from++) check(in + starts[from], counts[from], from);
    if (rank == 0) puts("so did a gather and a gatherv of as many");
    return MPI_Finalize();
}
