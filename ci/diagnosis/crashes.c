/* Ways to crash, and programs that take the same signals for themselves. The last rank does the deed.
 * A comment that names a case marks the line that its report must point to. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static int *volatile nowhere = (int *)8;
static void (*volatile no_function)(void);
static volatile int forever = 1;
static char *page;

static void bad_pointer(void) {
  *nowhere = 1; // bad_pointer
}

static void aborts(void) {
  abort(); // aborts
}

static void null_call(void) {
  no_function(); // null_call
}

static int descend(int depth) { return forever ? descend(depth + 1) + forever : 0; } // overflow
static void overflow(void) { descend(0); }

static void huge_frame(void) {
  volatile char huge[64 << 20];
  huge[0] = 1; // huge_frame
}

static void *free_twice(void *unused) {
  void *volatile block = malloc(4096), *volatile fence = malloc(4096);
  free(block);
  free(block); // broken_heap
  return fence ? unused : NULL;
}

/* The C library aborts while it holds the heap's lock. */
static void broken_heap(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, free_twice, NULL);
  pthread_join(thread, NULL);
}

static void smashed_stack(void) {
  memset(__builtin_frame_address(0), 0x41, 256);
  *nowhere = 1; // smashed_stack
}

/* It faults while rmpi holds its own lock. */
static void bad_buffer(void) {
  MPI_Send(nowhere, 4, MPI_INT, 0, 0, MPI_COMM_WORLD); // bad_buffer
}

static void no_descriptors(void) {
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
  bad_pointer();
}

static void exits(void) { exit(3); }

static void forked_child(void) {
  int status;
  if (fork() == 0) bad_pointer();
  wait(&status);
  if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGSEGV) exit(4);
}

static void open_page(int signal) { mprotect(page, 1, signal ? PROT_WRITE : 0); }

/* As a garbage collector does, with a handler that was set before MPI_Init, or after. */
static void early_handler(void) {
  page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *(volatile char *)page = 1;
  if (signal(SIGSEGV, SIG_DFL) != open_page) exit(4);
}

static void late_handler(void) {
  signal(SIGSEGV, open_page);
  early_handler();
}

static void restored_handler(void) {
  signal(SIGSEGV, signal(SIGSEGV, open_page));
  *nowhere = 1; // restored_handler
}

int main(int argc, char **argv) {
#define CASE(name) {#name, name}
  const struct { const char *name; void (*run)(void); } cases[] = {
      CASE(bad_pointer), CASE(aborts), CASE(null_call), CASE(overflow), CASE(huge_frame),
      CASE(broken_heap), CASE(smashed_stack), CASE(bad_buffer), CASE(no_descriptors), CASE(exits),
      CASE(forked_child), CASE(early_handler), CASE(late_handler), CASE(restored_handler)};
  int rank, size;
  if (argc != 2) return 2;
  if (!strcmp(argv[1], "early_handler")) signal(SIGSEGV, open_page);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank == size - 1) fprintf(stderr, "the last rank is process %d\n", getpid());
  for (int step = 0; step < 5; step++) MPI_Allreduce(MPI_IN_PLACE, &argc, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  if (rank == 0) MPI_Ssend(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
  if (rank == size - 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (size_t i = 0; rank == size - 1 && i < sizeof cases / sizeof *cases; i++)
    if (!strcmp(argv[1], cases[i].name)) cases[i].run(); // main
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
