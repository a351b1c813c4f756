// What MPICH's C++ library asks of the C library: its proxies for operations and error handlers.
#include "check.h"

static int errors_seen;

static void add(const void *in, void *inout, int count, const MPI::Datatype &) {
    for (int i = 0; i < count; i++) static_cast<int *>(inout)[i] += static_cast<const int *>(in)[i];
}

static void count_error(MPI::Comm &comm, int *, ...) { errors_seen += comm == MPI::COMM_WORLD; }

int main() {
    MPI::Init();
    MPI::Intracomm &world = MPI::COMM_WORLD;
    int rank = world.Get_rank(), size = world.Get_size(), sum, length;
    MPI::Op op;
    op.Init(add, true);
    world.Allreduce(&rank, &sum, 1, MPI::INT, op);
    CHECK(sum == size * (size - 1) / 2);

    world.Set_errhandler(MPI::Comm::Create_errhandler(count_error));
    world.Call_errhandler(MPI::ERR_OTHER);
    CHECK(errors_seen == 1);
    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        world.Send(&sum, 1, MPI::INT, size, 0);
        CHECK(!"an exception");
    } catch (MPI::Exception &error) {
        CHECK(error.Get_error_class() == MPI::ERR_RANK);
    }

    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("%.4s %d\n", version, size);
    MPI::Finalize();
}
