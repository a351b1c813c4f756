/* What the test programs share. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
            exit(1); \
        } \
    } while (0)
