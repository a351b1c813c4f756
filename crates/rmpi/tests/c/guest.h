/* Loads guest.rs, and calls it. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, __LINE__, #condition)
/* GUEST(result type, name)(arguments) */
#define GUEST(type, name) ((type(*)())dlsym(guest, "guest_" #name))
#define SUCCEEDS(name, ...) expect(GUEST(const char *, name)(__VA_ARGS__), NULL, __LINE__)
#define FAILS(text, name, ...) expect(GUEST(const char *, name)(__VA_ARGS__), text, __LINE__)

static void *guest;

static void check(int holds, int line, const char *text) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, text);
        _Exit(1);
    }
}

static void expect(const char *error, const char *wanted, int line) {
    check(wanted ? error && strstr(error, wanted) : !error, line, error ? error : "it did not fail");
}

static void load(const char *path) {
    guest = dlopen(path, RTLD_NOW);
    check(guest != NULL, __LINE__, guest ? "" : dlerror());
}
