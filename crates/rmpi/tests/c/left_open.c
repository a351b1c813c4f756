/* Rust starts MPI, which must still run when HDF5 closes a file: left_open GUEST FILE exit|finalize */
#include <hdf5.h>

#include "guest.h"

int MPI_File_close(MPI_File *file) {
    int is_finalized;
    MPI_Finalized(&is_finalized);
    CHECK(!is_finalized && PMPI_File_close(file) == MPI_SUCCESS);
    puts("closed");
    return MPI_SUCCESS;
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    load(argv[1]);
    SUCCEEDS(init);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    CHECK(H5Fcreate(argv[2], H5F_ACC_EXCL, H5P_DEFAULT, access) >= 0);
    if (!strcmp(argv[3], "finalize")) SUCCEEDS(finalize);
    return 0;
}
