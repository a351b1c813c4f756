/* Which card the model plays: its limits, its addresses and its quirks. */
#pragma once
#include <infiniband/verbs.h>

struct personality {
  const char *name, *device;
  int is_plain; /* no real card: it has no quirk, and checks less of what it is asked */
  uint32_t vendor, part;
  int is_roce, gids, pkeys;
  uint16_t pkey[3]; /* the rest of the table is empty */
  uint32_t max_qp, max_qp_wr, max_sge, max_cqe, max_srq_wr;
  uint32_t least_inline, max_inline; /* the least is granted unasked */
  int reads_served, reads_issued;
  enum ibv_atomic_cap atomics;
  int writes_in_order, has_thread_domains;
  enum { NO_EXTENDED_POLL, ALWAYS_LOCKS, MAY_DROP_LOCK } extended_poll;
  int pushes_inline;     /* some releases of rdma-core then corrupt it */
  int needs_first_limit; /* a shared queue that was created with no limit never gives the event */
  int holds_receives;    /* how many a failed queue pair keeps of its shared queue's */
};

/* A RoCE port has a link-local address and two IPv4 subnets. Each has a v1 GID, and then a v2 GID. */
enum { ROCE_GIDS = 6, FIRST_VLAN_GID = 4 };
static inline int is_roce_v2(int index) { return index % 2; }

extern const struct personality *personality;
const char *setting(const char *name, char value[static 32]);
void choose_personality(void);
int has_gid(int index);
union ibv_gid gid_of(int host, int port, int index);
uint16_t pkey_at(int index);
int corrupts_inline(const char *library);
