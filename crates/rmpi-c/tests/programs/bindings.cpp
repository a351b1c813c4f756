// What MPICH's and Open MPI's C++ libraries ask of the C library: their proxies for operations,
// error handlers and attributes.
#include "check.h"

static int errors_seen;

static void add(const void *in, void *inout, int count, const MPI::Datatype &) {
    for (int i = 0; i < count; i++) static_cast<int *>(inout)[i] += static_cast<const int *>(in)[i];
}

static void count_error(MPI::Comm &comm, int *, ...) { errors_seen += comm == MPI::COMM_WORLD; }

static int copy_size(const MPI::Comm &comm, int, void *, void *, void *copy, bool &flag) {
    *static_cast<long *>(copy) = comm.Get_size();
    flag = true;
    return MPI::SUCCESS;
}

static int note_topology(MPI::Comm &comm, int, void *, void *state) {
    *static_cast<int *>(state) = comm.Get_topology();
    return MPI::SUCCESS;
}

static void attributes(int size) {
    int topology = MPI::UNDEFINED, key = MPI::Comm::Create_keyval(copy_size, note_topology, &topology);
    bool periodic = true;
    MPI::Cartcomm ring = MPI::COMM_WORLD.Create_cart(1, &size, &periodic, false);
    ring.Set_attr(key, nullptr);
    ring.Free();
    CHECK(topology == MPI::CART);
    MPI::Intracomm first = MPI::COMM_WORLD.Dup();
    first.Set_attr(key, nullptr);
    MPI::Intracomm second = first.Dup();
    long copied = 0;
    CHECK(second.Get_attr(key, &copied) && copied == size);
}

int main() {
    MPI::Init();
    MPI::Intracomm &world = MPI::COMM_WORLD;
    int rank = world.Get_rank(), size = world.Get_size(), sum, length;
    MPI::Op op;
    op.Init(add, true);
    world.Allreduce(&rank, &sum, 1, MPI::INT, op);
    CHECK(sum == size * (size - 1) / 2);

    attributes(size);

    world.Set_errhandler(MPI::Comm::Create_errhandler(count_error));
    world.Call_errhandler(MPI::ERR_OTHER);
    CHECK(errors_seen == 1);
    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        world.Send(&sum, 1, MPI::INT, size, 0);
#if defined(OPEN_MPI) && !OMPI_HAVE_CXX_EXCEPTION_SUPPORT
        throw MPI::Exception(MPI::mpi_errno);
#endif
        CHECK(!"an exception");
    } catch (MPI::Exception &error) {
        CHECK(error.Get_error_class() == MPI::ERR_RANK);
    }

    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("%.4s %d\n", version, size);
    MPI::Finalize();
}
