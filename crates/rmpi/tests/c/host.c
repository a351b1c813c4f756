/* A C program with a Rust library, for any ABI, on three ranks: host GUEST COPY_OF_GUEST CASE */
#include "guest.h"

#ifdef MPI_ABI_VERSION
#define MPI_Comm_c2f MPI_Comm_toint
#define MPI_Comm_f2c MPI_Comm_fromint
#endif

static int rank, size, deletions;

static void ask_world(void) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static int sum_in_rust(int value) {
    SUCCEEDS(sum, &value);
    return value;
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *announce) {
    (void)key, (void)value;
    deletions++;
    if (announce) puts(announce);
    return MPI_Barrier(comm);
}

static void watch(MPI_Comm comm, char *announce) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &key, announce);
    MPI_Comm_set_attr(comm, key, NULL);
}

static void handles_from_c(void) {
    MPI_Comm half, copy;
    MPI_Request making;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    SUCCEEDS(take_fortran, MPI_Comm_c2f(half));
    CHECK(sum_in_rust(1) == 2 - rank % 2);
    SUCCEEDS(take, (uintptr_t)half);
    uintptr_t stale = (uintptr_t)half;
    MPI_Comm_free(&half);
    CHECK(sum_in_rust(1) == 2 - rank % 2);
    FAILS("was it freed", take, stale);
    FAILS("MPI_COMM_NULL", take, (uintptr_t)MPI_COMM_NULL);
    FAILS("not a valid", take, (uintptr_t)0);
    FAILS("not a valid", take, (uintptr_t)MPI_INT);
    FAILS("not a valid", take_fortran, 123456);

    /* Rank 0, without which it cannot end, begins only once rank 1 has looked. */
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_idup(MPI_COMM_WORLD, &copy, &making);
    if (rank == 1) {
        FAILS("MPI_Comm_idup", take, (uintptr_t)copy);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Wait(&making, MPI_STATUS_IGNORE);
    SUCCEEDS(take, (uintptr_t)copy);
    CHECK(sum_in_rust(1) == size);
}

static void handles_from_rust(void) {
    uintptr_t bits;
    int number;
    int there, before = deletions;
    SUCCEEDS(init);
    SUCCEEDS(give, &bits, &number);
    CHECK((MPI_Comm)bits == MPI_COMM_WORLD && number == MPI_Comm_c2f(MPI_COMM_WORLD));
    SUCCEEDS(reverse);
    SUCCEEDS(give, &bits, &number);
    MPI_Comm reversed = (MPI_Comm)bits, other;
    CHECK(MPI_Comm_f2c(number) == reversed);
    MPI_Comm_rank(reversed, &there);
    CHECK(there == size - 1 - rank);
    /* One collective, called in either language. */
    int total = 1;
    if (rank == 0) total = sum_in_rust(1);
    else MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, reversed);
    CHECK(total == size);
    watch(reversed, NULL);
    GUEST(void, drop_handle)();
    CHECK(deletions == before + 1);
    FAILS("was it freed", take, bits);

    /* If C frees it first, the drop harms no later communicator. */
    SUCCEEDS(give, &bits, &number);
    reversed = (MPI_Comm)bits;
    MPI_Comm_free(&reversed);
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    GUEST(void, drop_handle)();
    MPI_Barrier(other);
}

/* Rank 0 waits in one language for what comes only if its reduction in the other goes on. */
static void each_drives_the_other(void) {
    static int numbers[100000];
    int value = 5;
    MPI_Request reduction;
    SUCCEEDS(take, (uintptr_t)MPI_COMM_WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, numbers, 100000, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &reduction);
    if (rank == 0) SUCCEEDS(receive, &value, 1);
    MPI_Wait(&reduction, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&(int){42}, 1, MPI_INT, 0, 7, MPI_COMM_WORLD);
    CHECK(rank != 0 || value == 42);

    if (rank == 0) {
        SUCCEEDS(leave_reduction);
        for (int other = 1; other < size; other++)
            MPI_Recv(NULL, 0, MPI_INT, other, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        SUCCEEDS(reduce);
        MPI_Send(NULL, 0, MPI_INT, 0, 8, MPI_COMM_WORLD);
    }
}

static void c_starts(const char *second_guest) {
    uintptr_t bits;
    int number;
    FAILS("not initialized", take, (uintptr_t)MPI_COMM_WORLD);
    MPI_Init(NULL, NULL);
    ask_world();
    handles_from_c();
    handles_from_rust();
    each_drives_the_other();
    SUCCEEDS(share_objects);
    CHECK(GUEST(_Bool, panic)());
    FAILS("leave it to that code", finalize);

    /* The engine still needs the first library's closure after it is closed. */
    SUCCEEDS(leave_reduction);
    dlclose(guest);
    load(second_guest);
    SUCCEEDS(init);
    SUCCEEDS(share_objects);
    SUCCEEDS(reverse);
    SUCCEEDS(give, &bits, &number);
    watch((MPI_Comm)bits, NULL);

    MPI_Finalize();
    FAILS("finalize", sum, &size);
    FAILS("MPI_Finalize", give, &bits, &number);
    FAILS("MPI_Finalize", take, bits);
    FAILS("MPI_Finalize", take, (uintptr_t)MPI_COMM_WORLD);
    GUEST(void, drop_handle)();
}

static void rust_starts(void) {
    int level;
    SUCCEEDS(init);
    MPI_Query_thread(&level);
    CHECK(level == MPI_THREAD_MULTIPLE);
    ask_world();
    handles_from_rust();
    watch(MPI_COMM_SELF, "finalizing");
}

int main(int argc, char **argv) {
    int flag;
    CHECK(argc == 4);
    load(argv[1]);
    if (!strcmp(argv[3], "c-starts")) {
        c_starts(argv[2]);
    } else if (!strcmp(argv[3], "rust-starts")) {
        rust_starts();
    } else if (!strcmp(argv[3], "rust-finalizes")) {
        rust_starts();
        SUCCEEDS(finalize);
        MPI_Finalized(&flag);
        CHECK(flag);
    } else if (!strcmp(argv[3], "c-finalizes")) {
        rust_starts();
        MPI_Finalize();
    } else if (!strcmp(argv[3], "funneled")) {
        MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &flag);
        ask_world();
        SUCCEEDS(take, (uintptr_t)MPI_COMM_WORLD);
        GUEST(void, send_later)(1, (rank + 1) % size);
        MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Finalize();
    } else if (!strcmp(argv[3], "deadlock")) {
        SUCCEEDS(init);
        ask_world();
        if (rank == 0) SUCCEEDS(receive, &flag, 1);
        SUCCEEDS(take, (uintptr_t)MPI_COMM_SELF);
        sum_in_rust(1);
        MPI_Barrier(MPI_COMM_WORLD);
    } else {
        CHECK(!"a known case");
    }
    return 0;
}
