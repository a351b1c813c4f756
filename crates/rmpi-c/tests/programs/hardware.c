/* Splits by each part of a host in all its spellings, which must agree. Rank 0 prints the size of each of its
   communicators, with 0 for none, and then the steps of an unguided descent. */
#include "check.h"

static int rank;

static MPI_Comm split(int kind, const char *key, const char *value) {
    MPI_Info info;
    MPI_Comm part;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    MPI_Comm_split_type(MPI_COMM_WORLD, kind, rank, info, &part);
    MPI_Info_free(&info);
    return part;
}

static int size_of(MPI_Comm comm) {
    int size = 0;
    if (comm != MPI_COMM_NULL) MPI_Comm_size(comm, &size);
    return size;
}

static int same(MPI_Comm a, MPI_Comm b) {
    int result;
    if (a == MPI_COMM_NULL || b == MPI_COMM_NULL) return a == b;
    MPI_Comm_compare(a, b, &result);
    return result == MPI_CONGRUENT;
}

static const struct {
    const char *label, *names[5];
    int of_open_mpi;
} parts[] = {
#ifdef OPEN_MPI
#define KIND(name) OMPI_COMM_TYPE_##name
#else
#define KIND(name) MPI_UNDEFINED
#endif
    {"thread", {"hwloc://PU", "hwthread"}, KIND(HWTHREAD)},
    {"core", {"hwloc://Core", "core", "l1cache", "L1dCache"}, KIND(CORE)},
    {"L2", {"hwloc://L2Cache", "l2ucache"}, KIND(L2CACHE)},
    {"L3", {"hwloc://L3Cache", "l3cache", "L3"}, KIND(L3CACHE)},
    {"numa", {"hwloc://NUMANode", "NUMANode", "numa"}, KIND(NUMA)},
    {"package", {"hwloc://Package", "socket", "Package"}, KIND(SOCKET)},
    {"host", {"mpi_shared_memory", "host", "node", "hwloc://Machine"}, KIND(HOST)},
};

static void guided(void) {
    const char *key = "mpi_hw_resource_type";
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        MPI_Comm first = split(MPI_COMM_TYPE_HW_GUIDED, key, parts[i].names[0]);
        int is_within = first != MPI_COMM_NULL, all_are;
        MPI_Allreduce(&is_within, &all_are, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
        for (const char *const *name = parts[i].names; *name; name++) {
            CHECK(same(first, split(MPI_COMM_TYPE_HW_GUIDED, key, *name)));
            MPI_Comm hinted = split(MPI_COMM_TYPE_SHARED, "shmem_topo", *name);
            CHECK(is_within ? same(first, hinted) : hinted != MPI_COMM_NULL);
        }
#ifdef OPEN_MPI
        MPI_Comm theirs = split(parts[i].of_open_mpi, "no", "hint");
        CHECK(all_are ? same(first, theirs) : theirs != MPI_COMM_NULL);
#else
        CHECK(same(first, split(MPI_COMM_TYPE_RESOURCE_GUIDED, key, parts[i].names[0])));
        MPI_Info resources;
        char value[8];
        int found;
        MPI_Get_hw_resource_info(&resources);
        MPI_Info_get(resources, parts[i].names[0], 7, value, &found);
        CHECK(found && !strcmp(value, is_within ? "true" : "false"));
#endif
        if (rank == 0) printf("%s%s %d", i ? " " : "", parts[i].label, size_of(first));
    }
    CHECK(split(MPI_COMM_TYPE_HW_GUIDED, key, "l4cache") == MPI_COMM_NULL);
    CHECK(split(MPI_COMM_TYPE_HW_GUIDED, key, "gpu") == MPI_COMM_NULL);
    /* Ranks may differ in their hints, or stay out. */
    CHECK(split(MPI_COMM_TYPE_SHARED, rank % 2 ? "shmem_topo" : "other", "numa") != MPI_COMM_NULL);
    CHECK((split(rank ? MPI_COMM_TYPE_HW_UNGUIDED : MPI_UNDEFINED, "no", "hint") == MPI_COMM_NULL) == !rank);
}

static void unguided(void) {
    MPI_Comm outer = MPI_COMM_WORLD, inner;
    MPI_Info info;
    char name[32];
    int found;
    MPI_Info_create(&info);
    for (;; outer = inner) {
        MPI_Comm_split_type(outer, MPI_COMM_TYPE_HW_UNGUIDED, rank, info, &inner);
        if (inner == MPI_COMM_NULL) return;
        MPI_Info_get(info, "mpi_hw_resource_type", 31, name, &found);
        CHECK(found && size_of(inner) < size_of(outer));
        if (rank == 0) printf(" %s %d", strchr(name, '/') ? strrchr(name, '/') + 1 : name, size_of(inner));
    }
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    guided();
    if (rank == 0) printf("; unguided");
    unguided();
    if (rank == 0) printf("\n");
    MPI_Finalize();
}
