/* Thread domains and the extended poll, for the personalities whose providers have them. Where a provider would then
 * take no lock, the model ends a process that comes with two threads at once. */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "fabric.h"

struct td {
  struct ibv_td verbs;
  InUse in_use;
};

void report_second_thread(void) {
  fputs("model card: two threads are using a thread domain or a single-threaded completion queue\n", stderr);
  abort();
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *init) {
  if (init->comp_mask) REFUSE(EINVAL);
  struct td *td = NEW(struct td);
  td->verbs.context = context;
  return &td->verbs;
}

static int dealloc_td(struct ibv_td *td) { return free(td), 0; }

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *init) {
  if (!init->pd || init->comp_mask) REFUSE(EINVAL);
  struct pd *parent = NEW(struct pd);
  *parent = (struct pd){*init->pd, init->td ? &((struct td *)init->td)->in_use : NULL};
  return &parent->verbs;
}

static int next_poll(struct ibv_cq_ex *verbs) {
  struct cq *cq = (struct cq *)verbs;
  if (!data_path.poll_cq(&cq->verbs, 1, &cq->current)) return ENOENT;
  verbs->wr_id = cq->current.wr_id, verbs->status = cq->current.status;
  return 0;
}

static void end_poll(struct ibv_cq_ex *verbs) { leave(&((struct cq *)verbs)->in_use); }

static int start_poll(struct ibv_cq_ex *verbs, struct ibv_poll_cq_attr *attr) {
  struct cq *cq = (struct cq *)verbs;
  if (attr->comp_mask) return EINVAL;
  if (cq->shared->is_unlocked) enter(&cq->in_use);
  else while (atomic_exchange(&cq->in_use, 1)) sched_yield();
  if (!cq->shared->was_polled_extended) cq->shared->was_polled_extended = 1;
  int error = next_poll(verbs);
  if (error) end_poll(verbs);
  return error;
}

static const struct ibv_wc *current(struct ibv_cq_ex *cq) { return &((struct cq *)cq)->current; }
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq) { return current(cq)->opcode; }
static uint32_t read_vendor_err(struct ibv_cq_ex *cq) { return current(cq)->vendor_err; }
static unsigned read_wc_flags(struct ibv_cq_ex *cq) { return current(cq)->wc_flags; }
static uint32_t read_byte_len(struct ibv_cq_ex *cq) { return current(cq)->byte_len; }
static uint32_t read_qp_num(struct ibv_cq_ex *cq) { return current(cq)->qp_num; }

/* As in the providers, a field that was not asked for has no function. The model has only these two. */
static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init) {
  uint32_t flags = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? init->flags : 0;
  if (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED || init->wc_flags & ~(IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM)) REFUSE(EOPNOTSUPP);
  struct cq *cq = (struct cq *)ibv_create_cq(context, init->cqe, init->cq_context, init->channel, init->comp_vector);
  if (!cq) return NULL;
  struct ibv_cq_ex *it = &cq->extended;
  cq->shared->is_unlocked = flags && personality->extended_poll == MAY_DROP_LOCK;
  it->start_poll = start_poll, it->next_poll = next_poll, it->end_poll = end_poll;
  it->read_opcode = read_opcode, it->read_vendor_err = read_vendor_err, it->read_wc_flags = read_wc_flags;
  if (init->wc_flags & IBV_WC_EX_WITH_BYTE_LEN) it->read_byte_len = read_byte_len;
  if (init->wc_flags & IBV_WC_EX_WITH_QP_NUM) it->read_qp_num = read_qp_num;
  return it;
}

void add_newer_calls(struct verbs_context *context) {
  if (personality->extended_poll) context->create_cq_ex = create_cq_ex;
  if (personality->has_thread_domains)
    context->alloc_td = alloc_td, context->dealloc_td = dealloc_td, context->alloc_parent_domain = alloc_parent_domain;
}
