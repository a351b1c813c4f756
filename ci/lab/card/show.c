/* What programs have asked of the cards, as lines of NAME=VALUE. Objects stay on the list after they are destroyed. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>

#include "command.h"

static void show_queue_pair(struct shared_qp *qp) {
  char gid[INET6_ADDRSTRLEN];
  inet_ntop(AF_INET6, gid_of(qp->host, qp->port, qp->gid_index).raw, gid, sizeof gid);
  printf("qp host=%d pid=%d port=%d alive=%d peer=%u", qp->host, qp->pid, qp->port, qp->is_charged && !has_ended(qp->pid), qp->peer);
  printf(" pkey_index=%d pkey=0x%04x service_level=%d traffic_class=%d gid_index=%d gid=%s", qp->pkey_index, pkey_at(qp->pkey_index),
         qp->service_level, qp->traffic_class, qp->gid_index, gid);
  printf(" inline_sends=%" PRIu64 " longest_inline=%u corrupted=%u", qp->inline_sends, qp->longest_inline, qp->corrupted);
  struct shared_cq *cq = at(qp->recv_cq);
  printf(" thread_domain=%d extended_poll=%d unlocked_poll=%d", qp->is_unlocked, cq->was_polled_extended, cq->was_polled_extended && cq->is_unlocked);
  printf(" shared=%d first_limit=%u held=%d flushed=%d lost=%d\n", qp->has_srq, ((struct shared_rq *)at(qp->rq))->first_limit, qp->held,
         qp->flushed, qp->lost);
}

static void show_region(struct shared_mr *mr) {
  static const struct { const char *name; uint32_t bit; }
  rights[] = {{"local_write", IBV_ACCESS_LOCAL_WRITE}, {"remote_write", IBV_ACCESS_REMOTE_WRITE}, {"remote_read", IBV_ACCESS_REMOTE_READ},
              {"remote_atomic", IBV_ACCESS_REMOTE_ATOMIC}, {"relaxed", IBV_ACCESS_RELAXED_ORDERING}},
  uses[] = {{"sent_from", SENT_FROM}, {"received_into", RECEIVED_INTO}, {"written_from", WRITTEN_FROM}, {"read_into", READ_INTO},
            {"peer_wrote", PEER_WROTE}, {"peer_read", PEER_READ}};
  printf("region host=%d pid=%d alive=%d bytes=%" PRIu64, mr->host, mr->pid, mr->key && !has_ended(mr->pid), mr->length);
  for (size_t i = 0; i < sizeof rights / sizeof *rights; i++) printf(" %s=%d", rights[i].name, !!(mr->access & rights[i].bit));
  for (size_t i = 0; i < sizeof uses / sizeof *uses; i++) printf(" %s=%d", uses[i].name, !!(mr->uses & uses[i].bit));
  putchar('\n');
}

void show(void) {
  for (struct shared_qp *qp = fabric->qps + FIRST_QPN + fabric->forgotten_qps, *end = end_of_qps(); qp < end; qp++)
    if (qp->rq) show_queue_pair(qp);
  for (uint32_t key = fabric->forgotten_mrs + 1, last = fabric->next_mr; key <= last; key++)
    if (last - key < MAX_MRS) show_region(&fabric->mrs[key % MAX_MRS]);
}

void forget(void) { fabric->forgotten_qps = fabric->next_qp, fabric->forgotten_mrs = fabric->next_mr; }
