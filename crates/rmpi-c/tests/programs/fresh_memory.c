/* Data arrives by every route in memory that was never written, and every byte is then looked at.
 * Valgrind must have nothing to say, even with "padding". With "overread" it must. */
#include <unistd.h>

#include "check.h"

static int rank, size, next, previous;

static char *filled(int bytes, int value) { return memset(malloc(bytes), value, bytes); }

static void expect_and_free(char *data, int bytes, int value) {
    for (int index = 0; index < bytes; index++) CHECK(data[index] == value);
    free(data);
}

static void messages(int bytes, int sender_computes) {
    char *out = filled(bytes, rank), *in = malloc(bytes);
    MPI_Request request;
    MPI_Isend(out, bytes, MPI_BYTE, next, 0, MPI_COMM_WORLD, &request);
    if (sender_computes && rank == 0) usleep(20000);
    MPI_Recv(in, bytes, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_and_free(in, bytes, previous);
    free(out);
}

/* Matching out of order builds hash tables, which must not look like leaks. */
static void out_of_order(void) {
    enum { COUNT = 32 };
    MPI_Request requests[COUNT];
    for (int tag = 0; tag < COUNT; tag++) MPI_Irecv(NULL, 0, MPI_BYTE, previous, tag, MPI_COMM_WORLD, &requests[tag]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int tag = 2 * COUNT - 1; tag >= 0; tag--) MPI_Send(NULL, 0, MPI_BYTE, next, tag, MPI_COMM_WORLD);
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    for (int tag = COUNT; tag < 2 * COUNT; tag++)
        MPI_Recv(NULL, 0, MPI_BYTE, previous, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void collectives(int bytes) {
    char *out = filled(bytes * size, rank), *in = malloc(bytes);
    MPI_Allreduce(out, in, bytes, MPI_SIGNED_CHAR, MPI_MAX, MPI_COMM_WORLD);
    expect_and_free(in, bytes, size - 1);

    in = rank == 1 ? filled(bytes, 1) : malloc(bytes);
    MPI_Bcast(in, bytes, MPI_BYTE, 1, MPI_COMM_WORLD);
    expect_and_free(in, bytes, 1);

    in = malloc(bytes * size);
    MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, MPI_COMM_WORLD);
    for (int index = 0; index < bytes * size; index++) CHECK(in[index] == index / bytes);
    free(in);

    in = malloc(bytes * size);
    MPI_Gather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    for (int index = 0; rank == 0 && index < bytes * size; index++) CHECK(in[index] == index / bytes);
    free(in);
    free(out);
}

/* Padding and the like, which must not taint what later passes through the same shared memory. */
static void unwritten_bytes(int bytes) {
    char *data = malloc(bytes);
    for (int root = 0; root < size; root++) MPI_Bcast(data, bytes, MPI_BYTE, root, MPI_COMM_WORLD);
    free(data);
}

static void windows(int bytes) {
    char *exposed = malloc(bytes), *out = filled(bytes, rank), *in = malloc(bytes);
    MPI_Win window;
    MPI_Win_create(exposed, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, bytes, MPI_BYTE, next, 0, bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Get(in, bytes, MPI_BYTE, next, 0, bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    expect_and_free(exposed, bytes, previous);
    expect_and_free(in, bytes, rank);
    free(out);
}

static void files(int bytes) {
    char *out = filled(bytes, rank), *in = malloc(bytes);
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "fresh.data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, (MPI_Offset)bytes * rank, out, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, (MPI_Offset)bytes * rank, in, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    expect_and_free(in, bytes, rank);
    free(out);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "overread") == 0) {
        char *in = malloc(2), out = 0;
        MPI_Sendrecv(&out, 1, MPI_BYTE, next, 0, in, 2, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (in[1] == 'x') puts("");
        free(in);
        return MPI_Finalize();
    }
    out_of_order();
    /* Collectives move to shared memory after their first few. */
    for (int round = 0; round < 20; round++) collectives(1);
    for (int bytes = 3; bytes < 3 << 20; bytes *= 29) {
        if (strcmp(mode, "padding") == 0) unwritten_bytes(bytes);
        messages(bytes, 0);
        messages(bytes, 1);
        collectives(bytes);
        windows(bytes);
        files(bytes);
    }
    MPI_Finalize();
    if (rank == 0) puts("arrived");
    return 0;
}
