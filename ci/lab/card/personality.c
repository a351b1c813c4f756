/* The cards that the model can play. Paths are in Linux 6.1's drivers/infiniband/hw, or under providers/ in rdma-core.
 * Where the firmware has the say, the value is one that ibv_devinfo showed on such a card, or the most that the driver allows. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fabric.h"

static const struct personality personalities[] = {
    /* The vendor and part are a ConnectX-5's, so that other libraries pick their settings for one. */
    {"", "model0", .is_plain = 1, .vendor = 0x02c9, .part = 4119, .gids = 1, .pkeys = 1, .pkey = {0xffff},
     .max_qp = 1 << 17, .max_qp_wr = 32768, .max_sge = 30, .max_cqe = (1 << 22) - 1, .max_srq_wr = 32767,
     .least_inline = 60, .max_inline = MAX_INLINE, .reads_served = 16, .reads_issued = 16, .atomics = IBV_ATOMIC_HCA},

    {"bnxt_re", "bnxt_re0", .vendor = 0x14e4, .part = 0x1750,         /* BCM57508: providers/bnxt_re/main.c */
     .is_roce = 1, .gids = 256, .pkeys = 1, .pkey = {0xffff},         /* bnxt_re/qplib_sp.c */
     .max_qp = 65536,                                                 /* bnxt_re/bnxt_re.h */
     .max_qp_wr = 65405, .max_sge = 6,                                /* bnxt_re/qplib_sp.c */
     .max_cqe = (1 << 20) - 1, .max_srq_wr = 65534,                   /* the firmware's; these are guesses */
     .reads_served = 126, .reads_issued = 126,                        /* bnxt_re/qplib_sp.h */
     .atomics = IBV_ATOMIC_GLOB,                                      /* bnxt_re/ib_verbs.c; none without PCIe atomics */
     .max_inline = 96, .pushes_inline = 1,                            /* providers/bnxt_re/verbs.c */
     .needs_first_limit = 1},                                         /* bnxt_re/qplib_fp.c, until 6296f9a5293a */

    {"mlx4", "mlx4_0", .vendor = 0x02c9, .part = 4099,                /* ConnectX-3: providers/mlx4/mlx4.c */
     .gids = 1, .pkeys = 128, .pkey = {0x7fff, 0xffff, 0x8042},       /* as a subnet manager may set it */
     .max_qp = 131000, .max_qp_wr = 16351, .max_sge = 32,             /* mlx4/main.c, from the firmware */
     .max_cqe = (1 << 22) - 1, .max_srq_wr = 16383, .reads_served = 16, .reads_issued = 128, .atomics = IBV_ATOMIC_HCA,
     .extended_poll = MAY_DROP_LOCK,                                  /* providers/mlx4/cq.c */
     .least_inline = 28, .max_inline = 928},                          /* providers/mlx4/qp.c, for requests of 64 bytes to 1 KiB */

    {"mlx5", "mlx5_0", .vendor = 0x02c9, .part = 4119,                /* ConnectX-5: providers/mlx5/mlx5.c */
     .gids = 1, .pkeys = 128, .pkey = {0xffff},
     .max_qp = 1 << 18, .max_qp_wr = 32768, .max_sge = 30,            /* mlx5/main.c, from the firmware */
     .max_cqe = (1 << 22) - 1, .max_srq_wr = 32767, .reads_served = 16, .reads_issued = 16, .atomics = IBV_ATOMIC_HCA,
     .least_inline = 60, .max_inline = 828, .writes_in_order = 1,     /* providers/mlx5/verbs.c, for requests up to 1 KiB */
     .has_thread_domains = 1, .extended_poll = MAY_DROP_LOCK,         /* providers/mlx5/verbs.c and cq.c */
     .holds_receives = MAX_HELD},                                     /* mlx5/qp.c has the event; the number is ours */

    {"irdma", "irdma0", .vendor = 0x8086, .part = 0x1592,             /* E810: providers/irdma/ice_devids.h */
     .is_roce = 1, .gids = 32, .pkeys = 1, .pkey = {0xffff},          /* irdma/verbs.c */
     .max_srq_wr = 0, .atomics = IBV_ATOMIC_NONE,                     /* irdma/verbs.c */
     .max_qp = 1 << 18, .max_qp_wr = 4063,                            /* irdma/hw.c and defs.h */
     .max_sge = 13, .max_cqe = (1 << 20) - 2, .max_inline = 101,      /* irdma/user.h */
     .extended_poll = ALWAYS_LOCKS,                                   /* providers/irdma/uverbs.c */
     .reads_served = 127, .reads_issued = 255},                       /* irdma/icrdma_hw.h */
};

const struct personality *personality;

/* A plain `ssh h2` passes on no variable, so model-card also leaves each in a file. */
const char *setting(const char *name, char value[static 32]) {
  char path[64];
  if (getenv(name)) return getenv(name);
  snprintf(path, sizeof path, FABRIC_DIR "/%s", name);
  FILE *file = fopen(path, "re");
  if (!file || fscanf(file, "%31s", value) != 1) *value = 0;
  if (file) fclose(file);
  return value;
}

void choose_personality(void) {
  char value[32];
  const char *name = setting("MODEL_CARD", value);
  for (size_t i = 0; i < sizeof personalities / sizeof *personalities; i++)
    if (!strcmp(name, personalities[i].name)) personality = &personalities[i];
  if (personality) return;
  fprintf(stderr, "model card: there is no card named %s\n", name);
  exit(2);
}

int has_gid(int index) { return index >= 0 && index < (personality->is_roce ? ROCE_GIDS : 1); }

/* The IPv4 addresses are 10.1.PORT.HOST and, on the VLAN, 10.2.PORT.HOST. */
union ibv_gid gid_of(int host, int port, int index) {
  if (!has_gid(index)) return (union ibv_gid){0};
  if (index >= 2) return (union ibv_gid){{[10] = 0xff, 0xff, 10, index / 2, port, host}};
  return (union ibv_gid){.global = {htobe64(0xfe80ull << 48), htobe64(0x0002c90300000000 | lid_of(host, port))}};
}

uint16_t pkey_at(int index) { return index < 3 ? personality->pkey[index] : 0; }

/* `library` is a file's name, such as libibverbs.so.1.14.54.0. The fault came with rdma-core's 52d0870c3eac. Its
 * cure is 9558f227b, which each stable branch took in a release of its own. */
int corrupts_inline(const char *library) {
  static const int first_sound[] = {[47] = 6, 5, 5, 4, 4, 3, 3, 2, 1, 1};
  unsigned major;
  int minor;
  if (!personality->pushes_inline || sscanf(library, "libibverbs.so.1.%*u.%u.%d", &major, &minor) != 2) return 0;
  return major < sizeof first_sound / sizeof *first_sound && minor < first_sound[major];
}
