/* Jobs that spawn and connect. The first argument names the trial, which children get too. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONG = 300000 };
static char **words;
static int rank;

static int is(const char *trial) { return !strcmp(words[1], trial); }

static int size_of(MPI_Comm comm) {
  int size;
  MPI_Comm_size(comm, &size);
  return size;
}

static int class_of(int code) {
  MPI_Error_class(code, &code);
  return code;
}

/* With `key=value` pairs, up to a null pointer. */
static MPI_Info info_of(char **pairs) {
  MPI_Info info;
  MPI_Info_create(&info);
  for (; *pairs; pairs++) {
    char *key = strdup(*pairs), *value = strchr(key, '=');
    *value++ = 0;
    MPI_Info_set(info, key, value);
    free(key);
  }
  return info;
}

static MPI_Comm spawn(int ranks, char **pairs) {
  MPI_Comm children;
  MPI_Info info = info_of(pairs);
  MPI_Comm_spawn(words[0], words + 1, ranks, info, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
  MPI_Info_free(&info);
  return children;
}

static void check_messages(MPI_Comm all, int me, int size) {
  int *out = malloc(sizeof(int) * LONG * size), *in = malloc(sizeof(int) * LONG * size), sum;
  for (int count = 1; count <= LONG; count = count * 20 + 7) {
    for (int i = 0; i < count * size; i++) out[i] = me * 1000003 + i;
    MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, all);
    for (int i = 0; i < count * size; i++) assert(in[i] == i / count * 1000003 + me * count + i % count);
  }
  /* Enough for a host's ranks to set up their shared memory. */
  for (int i = 0; i < 40; i++) {
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, all);
    assert(sum == size * (size - 1) / 2);
  }
  free(out), free(in);
}

static void check_window(MPI_Comm all, int size) {
  MPI_Win window;
  int *counter, one = 1, before;
  MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, all, &counter, &window);
  *counter = 0;
  MPI_Barrier(all);
  for (int target = 0; target < size; target++) {
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
    MPI_Fetch_and_op(&one, &before, MPI_INT, target, 0, MPI_SUM, window);
    MPI_Win_unlock(target, window);
  }
  MPI_Barrier(all);
  MPI_Win_fence(0, window);
  assert(*counter == size);
  MPI_Win_free(&window);
}

static void check_file(MPI_Comm all, int me, int size) {
  MPI_File file;
  int next, mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
  assert(MPI_File_open(all, "joint.data", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
  MPI_File_write_ordered(file, &me, 1, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_sync(file), MPI_Barrier(all), MPI_File_sync(file);
  MPI_File_read_at_all(file, (me + 1) % size * sizeof(int), &next, 1, MPI_INT, MPI_STATUS_IGNORE);
  assert(next == (me + 1) % size);
  MPI_File_close(&file);
}

/* Merges the two sides, uses the result in every way, and disconnects. */
static void work_together(MPI_Comm other, int is_second) {
  MPI_Comm all, host, twin;
  MPI_Group group;
  int me;
  MPI_Intercomm_merge(other, is_second, &all);
  MPI_Comm_rank(all, &me);
  int size = size_of(all);
  check_messages(all, me, size);
  check_window(all, size);
  check_file(all, me, size);
  MPI_Comm_group(all, &group);
  MPI_Comm_create_from_group(group, "twin", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &twin);
  MPI_Comm_split_type(twin, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  if (me == 0) printf("%d processes, %d on the first host\n", size, size_of(host));
  MPI_Group_free(&group), MPI_Comm_free(&host), MPI_Comm_free(&twin), MPI_Comm_free(&all);
  MPI_Comm_disconnect(&other);
}

static void refused(const char *program, int ranks, char *pair) {
  MPI_Comm children;
  char text[MPI_MAX_ERROR_STRING];
  int length, codes[1000];
  MPI_Info info = info_of((char *[]){pair, NULL});
  int code = MPI_Comm_spawn(program, words + 1, ranks, info, 0, MPI_COMM_WORLD, &children, codes);
  assert(class_of(code) == MPI_ERR_SPAWN && children == MPI_COMM_NULL && codes[ranks - 1] == MPI_ERR_SPAWN);
  MPI_Error_string(code, text, &length);
  if (rank == size_of(MPI_COMM_WORLD) - 1) puts(text);
  MPI_Info_free(&info);
}

static void measure(long *files, long *kibibytes) {
  DIR *folder = opendir("/proc/self/fd");
  for (*files = 0; readdir(folder);) ++*files;
  closedir(folder);
  FILE *file = fopen("/proc/self/statm", "r");
  /* Shared pages are left out: the model card never reuses its own. Rings show among the files. */
  long resident, shared;
  assert(fscanf(file, "%*d %ld %ld", &resident, &shared) == 2);
  *kibibytes = (resident - shared) * sysconf(_SC_PAGESIZE) / 1024;
  fclose(file);
}

static void one_round(MPI_Comm other, int is_child) {
  int word = 7;
  MPI_Bcast(&word, 1, MPI_INT, is_child ? 0 : rank ? MPI_PROC_NULL : MPI_ROOT, other);
  MPI_Comm_disconnect(&other);
}

static void spawn_rounds(int rounds) {
  long files[2], kibibytes[2];
  for (int round = 0; round < rounds; round++) {
    one_round(spawn(2, words + 3), 0);
    if (round == rounds / 10) measure(files, kibibytes);
  }
  measure(files + 1, kibibytes + 1);
  printf("%ld to %ld files, %ld to %ld KiB\n", files[0], files[1], kibibytes[0], kibibytes[1]);
  /* The last few rounds' children may not have ended yet. */
  assert(files[1] <= files[0] + 32 && kibibytes[1] <= kibibytes[0] + 1024);
}

/* The child has freed a long send and is finalizing. Once it has ended, a receive from it fails. */
static void hear_last_words(MPI_Comm child) {
  static int words[1 << 21];
  MPI_Request request;
  int found;
  for (double began = MPI_Wtime(); MPI_Wtime() < began + 0.3;) MPI_Iprobe(0, 1, child, &found, MPI_STATUS_IGNORE);
  MPI_Recv(words, 1 << 21, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
  MPI_Comm_set_errhandler(child, MPI_ERRORS_RETURN);
  for (int i = 0; i < 2; i++) assert(MPI_Irecv(&found, 1, MPI_INT, 0, 1, child, &request) || MPI_Wait(&request, MPI_STATUS_IGNORE));
  printf("the last word is %d\n", words[(1 << 21) - 1]);
}

static void as_child(MPI_Comm parent) {
  int word;
  if (is("together") || is("in-turn")) work_together(parent, 1);
  if (is("rounds")) one_round(parent, 1);
  if (is("last-words")) {
    static int words[1 << 21] = {[(1 << 21) - 1] = 7};
    MPI_Request request;
    MPI_Isend(words, 1 << 21, MPI_INT, 0, 0, parent, &request);
    MPI_Request_free(&request);
  }
  if (is("report")) printf("child in %s with %s\n", get_current_dir_name(), getenv("GREETING"));
  if (is("deadlock")) MPI_Recv(&word, 1, MPI_INT, 0, 5, parent, MPI_STATUS_IGNORE);
  if (is("child-dies-later") || is("parent-dies-later")) MPI_Comm_disconnect(&parent);
  if (is("child-dies") || is("child-dies-later")) raise(SIGKILL);
  if (is("parent-dies-later")) sleep(1), puts("the child goes on");
  if (is("parent-dies") || is("idle")) puts("waiting"), pause();
}

static void as_parent(void) {
  char port[MPI_MAX_PORT_NAME] = "";
  MPI_Comm other;
  int word;
  if (is("server")) {
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("trial", MPI_INFO_NULL, port);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    if (words[2]) MPI_Recv(&word, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    work_together(other, 0);
  } else if (is("client")) {
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    while (rank == 0 && MPI_Lookup_name("trial", MPI_INFO_NULL, port)) usleep(20000);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    if (words[2]) raise(SIGKILL);
    work_together(other, 1);
  } else if (is("refusals")) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    refused("./no-such-program", 2, NULL);
    refused("true", 2, NULL);
    refused(words[0], 1000, NULL);
    refused(words[0], 1, "wdir=/no/such/folder");
    refused(words[0], 1, "soft=many");
    refused(words[0], 1, "host=-oProxyCommand");
    other = spawn(1000, (char *[]){"soft=1:1000", NULL});
    MPI_Comm_remote_size(other, &word);
    if (rank == 0) printf("a soft spawn got %d\n", word);
  } else if (is("in-turn")) {
    for (char **pair = words + 2; *pair; pair++) work_together(spawn(1, (char *[]){*pair, NULL}), 0);
  } else if (is("rounds")) {
    spawn_rounds(atoi(words[2]));
  } else {
    other = spawn(atoi(words[2]), words + 3);
    if (is("together")) work_together(other, 0);
    if (is("deadlock") || is("child-dies")) MPI_Recv(&word, 1, MPI_INT, 0, 6, other, MPI_STATUS_IGNORE);
    if (is("child-dies-later") || is("parent-dies-later")) MPI_Comm_disconnect(&other);
    if (is("parent-dies") || is("parent-dies-later")) raise(SIGKILL);
    if (is("child-dies-later")) sleep(1), puts("the parent goes on");
    if (is("idle")) pause();
    if (is("last-words")) hear_last_words(other);
  }
}

int main(int argc, char **argv) {
  MPI_Comm parent;
  words = argv;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_get_parent(&parent);
  parent == MPI_COMM_NULL ? as_parent() : as_child(parent);
  MPI_Finalize();
}
