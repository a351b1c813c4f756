/* Holds each personality to its limits and quirks, since a test of rmpi proves nothing on a card that lacks them.
 * It runs on h1 of model-card --as CARD, with the default release of rdma-core. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "FAILED: %s: line %d: %s\n", card, __LINE__, #holds), exit(1)))
enum { PAGE = 4096, DEPTH = 64, MAX_QP = 9, WRITABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

static const char *card;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *sends, *receives;
static struct ibv_mr *mr;
static struct ibv_port_attr port;
static _Alignas(PAGE) char source[2 * PAGE], sink[2 * PAGE];

/* A queue pair, and the indexes that it connects with. */
struct end {
  int pkey, gid;
  struct ibv_srq *srq;
  struct ibv_qp *qp;
};

static int is(const char *name) { return !strcmp(card, name); }
static int is_roce(void) { return is("bnxt_re") || is("irdma"); }
static struct end usual(void) { return (struct end){.pkey = is("mlx4"), .gid = is_roce() ? 3 : 0}; }

static struct ibv_qp *create(struct ibv_srq *srq, struct ibv_qp_cap cap) {
  return ibv_create_qp(pd, &(struct ibv_qp_init_attr){NULL, sends, receives, srq, cap, IBV_QPT_RC, .sq_sig_all = 1});
}

static int is_granted(struct ibv_qp_cap cap) {
  struct ibv_qp *qp = create(NULL, cap);
  return qp && !ibv_destroy_qp(qp);
}

static void join(struct end *own, struct end *peer) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .dest_qp_num = peer->qp->qp_num, .pkey_index = own->pkey, .timeout = 8,
                             .qp_access_flags = WRITABLE, .ah_attr = {.dlid = port.lid, .is_global = is_roce(), .grh.sgid_index = own->gid}};
  REQUIRE(!ibv_query_gid(context, 1, peer->gid, &attr.ah_attr.grh.dgid));
  REQUIRE(!ibv_modify_qp(own->qp, &attr, IBV_QP_STATE | IBV_QP_DEST_QPN | IBV_QP_PKEY_INDEX | IBV_QP_TIMEOUT | IBV_QP_ACCESS_FLAGS | IBV_QP_AV));
}

static void connect_ends(struct end *from, struct end *to) {
  struct ibv_qp_cap cap = {DEPTH, DEPTH, 1, 1, 64};
  REQUIRE((from->qp = create(NULL, cap)) && (to->qp = create(to->srq, cap)));
  join(from, to), join(to, from);
}

/* Returns the request's status. */
static int post(struct ibv_qp *qp, int opcode, struct ibv_mr *target, int bytes, int flags) {
  struct ibv_send_wr *bad, wr = {.sg_list = &(struct ibv_sge){(uintptr_t)source, bytes, mr->lkey}, .num_sge = 1, .opcode = opcode,
                                 .send_flags = flags, .wr.rdma = {(uintptr_t)sink, target->rkey}};
  struct ibv_wc wc;
  if (ibv_post_send(qp, &wr, &bad)) return -1;
  while (!ibv_poll_cq(sends, 1, &wc)) usleep(50);
  return wc.status;
}

static int write_between(struct end from, struct end to, struct ibv_mr *target, int bytes) {
  connect_ends(&from, &to);
  int status = post(from.qp, IBV_WR_RDMA_WRITE, target, bytes, 0);
  ibv_destroy_qp(from.qp), ibv_destroy_qp(to.qp);
  return status;
}

static int next_event(void) {
  struct ibv_async_event event;
  return ibv_get_async_event(context, &event) ? -1 : (int)event.event_type;
}

static void limits_bind(void) {
  struct ibv_device_attr device;
  struct ibv_qp *pairs[MAX_QP];
  int most_inline = is("bnxt_re") ? 96 : is("irdma") ? 101 : is("mlx4") ? 928 : 828;
  REQUIRE(!ibv_query_device(context, &device) && device.max_qp == MAX_QP && !strncmp(context->device->name, card, strlen(card)));
  REQUIRE(is_granted((struct ibv_qp_cap){device.max_qp_wr, 1, device.max_sge, 1, most_inline}));
  REQUIRE(!is_granted((struct ibv_qp_cap){device.max_qp_wr + 1, 1, 1, 1}));
  REQUIRE(!is_granted((struct ibv_qp_cap){1, 1, device.max_sge + 1, 1}));
  REQUIRE(!is_granted((struct ibv_qp_cap){1, 1, 1, 1, most_inline + 1}));
  REQUIRE((!ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1}})) == is("irdma") && (device.max_srq == 0) == is("irdma"));
  for (int i = 0; i < MAX_QP; i++) REQUIRE(pairs[i] = create(NULL, (struct ibv_qp_cap){1, 1, 1, 1}));
  REQUIRE(!is_granted((struct ibv_qp_cap){1, 1, 1, 1}) && errno == ENOMEM);
  for (int i = 0; i < MAX_QP; i++) ibv_destroy_qp(pairs[i]);
}

static void paths_must_match(struct ibv_mr *target) {
  REQUIRE(!write_between(usual(), usual(), target, 8) && (port.lid == 0) == is_roce());
  if (is("mlx4")) {
    __be16 key;
    REQUIRE(port.pkey_tbl_len > 2 && !ibv_query_pkey(context, 1, 0, &key) && be16toh(key) == 0x7fff);
    for (int one = 0; one < 4; one++)
      for (int other = 0; other < 4; other++) {
        int talk = (one + other == 1) || (one == other && (one == 1 || one == 2));
        REQUIRE(write_between((struct end){one}, (struct end){other}, target, 8) == (talk ? 0 : IBV_WC_RETRY_EXC_ERR));
      }
  }
  for (int gid = 2; is_roce() && gid < 6; gid++)
    REQUIRE(write_between((struct end){.gid = 5}, (struct end){.gid = gid}, target, 8) == (gid == 5 ? 0 : IBV_WC_RETRY_EXC_ERR));
}

static void requests_have_quirks(struct ibv_mr *target) {
  struct end from = usual(), to = usual();
  int corrupted = 0;
  connect_ends(&from, &to);
  for (int i = 0; i < 100; i++, corrupted += !!memcmp(source, sink, 64)) REQUIRE(!post(from.qp, IBV_WR_RDMA_WRITE, target, 64, IBV_SEND_INLINE));
  REQUIRE(!!corrupted == is("bnxt_re"));
  REQUIRE(ibv_query_qp_data_in_order(to.qp, IBV_WR_RDMA_WRITE, 0) == is("mlx5"));
  REQUIRE((post(from.qp, IBV_WR_ATOMIC_FETCH_AND_ADD, target, 8, 0) < 0) == is("irdma"));
  ibv_destroy_qp(from.qp), ibv_destroy_qp(to.qp);
}

/* A write that fails at its first page shows whether its tail came before. */
static void tail_lands_first(int ordering) {
  struct ibv_mr *target = ibv_reg_mr_iova2(pd, sink, sizeof sink, (uintptr_t)sink, WRITABLE | ordering);
  memset(sink, 0, sizeof sink);
  REQUIRE(!write_between(usual(), usual(), target, sizeof sink) && !memcmp(source, sink, sizeof sink));
  memset(sink, 0, sizeof sink), mprotect(sink, PAGE, PROT_READ);
  REQUIRE(write_between(usual(), usual(), target, sizeof sink) && !sink[sizeof sink - 1] == !ordering);
  mprotect(sink, PAGE, PROT_READ | PROT_WRITE), ibv_dereg_mr(target);
}

static void shared_queue_warns_and_drains(struct ibv_mr *target, int first_limit, int drains) {
  struct end from = usual(), to = usual();
  struct ibv_recv_wr *bad, wr = {.sg_list = &(struct ibv_sge){(uintptr_t)sink, 8, target->lkey}, .num_sge = 1};
  struct ibv_wc wc[8];
  REQUIRE(to.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {8, 1, first_limit}}));
  for (int i = 0; i < 8; i++) REQUIRE(!ibv_post_srq_recv(to.srq, &wr, &bad));
  REQUIRE(!ibv_modify_srq(to.srq, &(struct ibv_srq_attr){.srq_limit = 8}, IBV_SRQ_LIMIT) && !system("card forget"));
  connect_ends(&from, &to);
  REQUIRE(!post(from.qp, IBV_WR_SEND, target, 8, 0) && ibv_poll_cq(receives, 8, wc) == 1);
  REQUIRE(next_event() == (first_limit || !is("bnxt_re") ? IBV_EVENT_SRQ_LIMIT_REACHED : -1));
  if (drains) {
    REQUIRE(!ibv_modify_qp(to.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    REQUIRE(next_event() == IBV_EVENT_QP_LAST_WQE_REACHED && ibv_poll_cq(receives, 8, wc) == 2 * is("mlx5"));
  }
  ibv_destroy_qp(from.qp), ibv_destroy_qp(to.qp);
  REQUIRE(!system("card show | grep -q lost=2") == (is("mlx5") && !drains));
}

static _Noreturn void *poll_for_ever(void *cq) {
  for (;;)
    if (!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) ibv_end_poll(cq);
}

static _Noreturn void *post_for_ever(void *qp) {
  for (;;) ibv_post_send(qp, &(struct ibv_send_wr){0}, &(struct ibv_send_wr *){NULL});
}

static int ends_two_threads(void *(*use)(void *), void *queue) {
  int status;
  if (!fork()) {
    alarm(30), close(STDERR_FILENO), setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    pthread_create(&(pthread_t){0}, NULL, use, queue), use(queue);
  }
  return wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

static void some_locks_can_be_dropped(void) {
  struct ibv_cq_init_attr_ex wanted = {1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
  struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &wanted);
  struct ibv_td *td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});
  REQUIRE((cq == NULL) == is("bnxt_re") && (td != NULL) == is("mlx5"));
  if (is("mlx4") || is("mlx5")) REQUIRE(ends_two_threads(poll_for_ever, cq));
  if (!td) return;
  struct ibv_pd *parent = ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){pd, td});
  struct ibv_qp *qp = ibv_create_qp(parent, &(struct ibv_qp_init_attr){NULL, sends, receives, NULL, {1, 1, 1, 1}, IBV_QPT_RC});
  REQUIRE(qp && ends_two_threads(post_for_ever, qp));
}

static void memory_is_charged(void) {
  enum { LIMIT = 1 << 20 };
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct sets[2];
  struct ibv_mr *held[LIMIT / PAGE];
  int count = 0;
  REQUIRE(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LIMIT, LIMIT}));
  while (count < LIMIT / PAGE) REQUIRE(held[count++] = ibv_reg_mr(pd, source + PAGE - 1, 2, 0));
  while (count) ibv_dereg_mr(held[--count]);
  syscall(SYS_capget, &header, sets), sets[0].effective &= ~(1 << CAP_IPC_LOCK), syscall(SYS_capset, &header, sets);
  while ((held[count] = ibv_reg_mr(pd, source + PAGE - 1, 2, 0))) REQUIRE(++count < LIMIT / PAGE / 2);
  REQUIRE(errno == ENOMEM && count > LIMIT / PAGE / 2 - 16);
  REQUIRE(!is_granted((struct ibv_qp_cap){1000, 1, 1, 1}) && !ibv_create_cq(context, 1000, NULL, NULL, 0) && errno == ENOMEM);
  while (count) ibv_dereg_mr(held[--count]);
  REQUIRE(is_granted((struct ibv_qp_cap){1000, 1, 1, 1}));
}

static void open_card(void) {
  context = ibv_open_device(ibv_get_device_list(NULL)[0]);
  fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
  pd = ibv_alloc_pd(context), mr = ibv_reg_mr(pd, source, sizeof source, IBV_ACCESS_LOCAL_WRITE);
  sends = ibv_create_cq(context, DEPTH, NULL, NULL, 0), receives = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
  REQUIRE(!ibv_query_port(context, 1, &port));
}

int main(void) {
  alarm(60);
  card = getenv("MODEL_CARD"), setenv("MODEL_CARD_MAX_QP", "9", 1);
  memset(source, 1, sizeof source);
  /* The queue pairs of a process that has ended must not count. */
  if (!fork()) return open_card(), !create(NULL, (struct ibv_qp_cap){1, 1, 1, 1});
  wait(NULL), open_card();
  struct ibv_mr *target = ibv_reg_mr(pd, sink, sizeof sink, WRITABLE);
  limits_bind();
  paths_must_match(target);
  requests_have_quirks(target);
  tail_lands_first(0), tail_lands_first(IBV_ACCESS_RELAXED_ORDERING);
  for (int i = 0; i < 2 && !is("irdma"); i++) shared_queue_warns_and_drains(target, i, i);
  some_locks_can_be_dropped();
  memory_is_charged();
  printf("the model of %s has its limits and quirks\n", card);
}
