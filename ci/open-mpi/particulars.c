/* What is particular to Open MPI's ABI. Built with Open MPI's headers. */
#define _GNU_SOURCE
#include "../../crates/rmpi-c/tests/programs/check.h"

#include <mpi-ext.h>
#include <sched.h>

static int rank, size;

static void statuses(void) {
    MPI_Status status, back;
    MPI_Fint fortran[6];
    MPI_Request request;
    MPI_Count huge = (MPI_Count)5 << 32, found;
    int in[3], out[2] = {rank, 7}, flag;
    MPI_Isend(out, 2, MPI_INT, (rank + 1) % size, 5, MPI_COMM_WORLD, &request);
    CHECK(MPI_Request_f2c(MPI_Request_c2f(request)) == request);
    MPI_Recv(in, 3, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(request == MPI_REQUEST_NULL && status.MPI_SOURCE == in[0] && status.MPI_TAG == 5);
    /* Bindings for other languages read these two. */
    CHECK(status._ucount == sizeof out && status._cancelled == 0);

    MPI_Status_set_elements_x(&status, MPI_INT, huge);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Status_c2f(&status, fortran);
    MPI_Status_f2c(fortran, &back);
    MPI_Get_elements_x(&back, MPI_INT, &found);
    MPI_Test_cancelled(&back, &flag);
    CHECK(found == huge && flag && back._ucount == huge * sizeof(int) && fortran[1] == 5);
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    CHECK(MPI_F_STATUS_IGNORE && MPI_F_STATUS_IGNORE != MPI_F_STATUSES_IGNORE);
}

static void attributes_and_handles(void) {
    MPI_Comm copy, stale;
    int kept, dropped, flag, *value;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &kept, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, kept, &rank);
    MPI_Comm_set_attr(MPI_COMM_WORLD, dropped, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_get_attr(copy, kept, &value, &flag);
    CHECK(flag && value == &rank && MPI_Comm_f2c(MPI_Comm_c2f(copy)) == copy);
    MPI_Comm_get_attr(copy, dropped, &value, &flag);
    CHECK(!flag);
    MPI_Comm_free_keyval(&kept);
    stale = copy;
    MPI_Comm_free(&copy);
    CHECK(kept == MPI_KEYVAL_INVALID && copy == MPI_COMM_NULL);

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Barrier(stale) == MPI_ERR_COMM && MPI_Barrier(NULL) == MPI_ERR_COMM);
    CHECK(MPI_Barrier((MPI_Comm)MPI_BYTE) == MPI_ERR_COMM);
    CHECK(MPI_Comm_get_attr(MPI_COMM_WORLD, 123456, &value, &flag) == MPI_ERR_KEYVAL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    /* An argument that the call ignores may hold anything. */
    int *all = calloc(size, sizeof *all);
    all[rank] = rank;
    MPI_Allgather(MPI_IN_PLACE, 0, (MPI_Datatype)0x12345678, all, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Gather(&rank, 1, MPI_INT, all, 1, rank ? (MPI_Datatype)0x12345678 : MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(all[size - 1] == size - 1);
}

/* The standard forbids these, but Open MPI takes them, and so its programs have them. */
static void leniencies(void) {
    int *all = calloc(size, sizeof *all), *ones = calloc(size, sizeof *ones), sum = 1;
    unsigned char own = rank, most, total;
    all[rank] = rank + 1;
    MPI_Allgather(all + rank, 1, MPI_INT, all, 1, MPI_INT, MPI_COMM_WORLD);
    CHECK(all[0] == 1 && all[size - 1] == size);
    all[rank] = rank + 5;
    MPI_Allgather(rank ? &all[rank] : all, 1, MPI_INT, rank ? ones : all, 1, MPI_INT, MPI_COMM_WORLD);
    CHECK((rank ? ones : all)[0] == 5 && (rank ? ones : all)[size - 1] == size + 4);
    for (int i = 0; i < size; i++) all[i] = i, ones[i] = 1;
    MPI_Reduce_scatter(all, all, ones, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(&sum, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(&own, &most, 1, MPI_BYTE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Reduce(&own, &total, 1, MPI_BYTE, MPI_SUM, 0, MPI_COMM_WORLD);
    CHECK(rank || total == size * (size - 1) / 2);
    CHECK(all[0] == rank * size && sum == size && most == size - 1);
}

static void keys_fit_their_limit(void) {
    char key[MPI_MAX_INFO_KEY + 1] = {[MPI_MAX_INFO_KEY] = '#'};
    int keys, length, flag;
    MPI_Info info;
    MPI_Comm_get_info(MPI_COMM_WORLD, &info);
    for (MPI_Info_get_nkeys(info, &keys); keys--;) {
        MPI_Info_get_nthkey(info, keys, key);
        MPI_Info_get_valuelen(info, key, &length, &flag);
        CHECK(flag && key[MPI_MAX_INFO_KEY] == '#');
    }
}

/* The ranks are on one host or a host each, and are not bound, so each kind up to the host splits alike. */
static void hardware(void) {
    MPI_Comm host, part;
    int same;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    for (int kind = OMPI_COMM_TYPE_HWTHREAD; kind <= OMPI_COMM_TYPE_CLUSTER; kind++) {
        MPI_Comm_split_type(MPI_COMM_WORLD, kind, 0, MPI_INFO_NULL, &part);
        MPI_Comm_compare(part, kind == OMPI_COMM_TYPE_CLUSTER ? MPI_COMM_WORLD : host, &same);
        CHECK(same == MPI_CONGRUENT);
    }
    cpu_set_t usual, one;
    sched_getaffinity(0, sizeof usual, &usual);
    CPU_ZERO(&one);
    for (int cpu = 0, seen = 0; !CPU_COUNT(&one); cpu++)
        if (CPU_ISSET(cpu, &usual) && seen++ == rank % CPU_COUNT(&usual)) CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
    MPI_Comm_split_type(MPI_COMM_WORLD, OMPI_COMM_TYPE_HWTHREAD, 0, MPI_INFO_NULL, &part);
    MPI_Comm_rank(part, &same);
    CHECK(same == rank / CPU_COUNT(&usual));
    sched_setaffinity(0, sizeof usual, &usual);
}

static void extensions(void) {
    static char bound[3][OMPI_AFFINITY_STRING_MAX];
    MPI_Request request;
    int result;
#if OMPI_MAJOR_VERSION == 4
    MPIX_Allreduce_init(&rank, &result, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(result == size - 1);
#else
    result = ~(1 << rank);
    MPIX_Comm_iagree(MPI_COMM_WORLD, &result, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(result == ~((1 << size) - 1));
#endif
    OMPI_Affinity_str(OMPI_AFFINITY_RSRC_STRING_FMT, bound[0], bound[1], bound[2]);
    CHECK(strpbrk(bound[1], "0123456789") && !MPIX_Query_cuda_support());
}

int main(int argc, char **argv) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    statuses();
    attributes_and_handles();
    leniencies();
    keys_fit_their_limit();
    hardware();
    extensions();
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("%.4s %d\n", version, size);
    return MPI_Finalize();
}
