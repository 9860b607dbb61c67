// Four warps meet for a wgmma. Its result is there at once, but only a wait makes that known.
#include "checks/checks.h"
#include "executor/async.h"

u32* kb_lent_shadows;

namespace kb {
namespace {

Warpgroup& warpgroup_of(const Thread& t) {
  return made_on_demand(t.home().machinery).warpgroups[t.index / 128];
}
u64 product_queue(const Thread& t) {
  return order::queue_of(order::Queue::products, t.home(), t.index / 128);
}

}  // namespace

void report_warpgroup_deadlock(const Block& block) {
  if (!block.machinery) return;
  for (const Warpgroup& group : block.machinery->warpgroups)
    if (group.arrivals)
      emit(messages::Deadlock{.kind = "deadlock",
                              .access = checks::describe(block.threads[group.waiting.first()], group.site),
                              .arrived = group.arrivals,
                              .expected = 128});
}

}  // namespace kb

kb_fragments_of* const* kb_product_begins(kb_thread* thread, u32 site, kb_fragments_of* own) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Block& block = t.home();
  Warpgroup& group = warpgroup_of(t);
  group.fragments[t.index % 128] = own;
  group.site = site;
  bool is_last = ++group.arrivals == 128;
  if (is_last) {
    group.arrivals = 0;
    block.ready.take_all(group.waiting);
    for (u32 i = 0; the_grid.checking && i < 4; i++) order::lanes_meet(block, t.index / 128 * 4 + i, -1u);
    group.product = order::issue(t, site, product_queue(t));
  } else {
    group.waiting.add(t.index), block.ready.remove(t.index);
    switch_away(t);
  }
  t.product = made_on_demand(t.under_way).product_groups.latest = group.product;
  return is_last ? group.fragments : nullptr;
}

const void* kb_product_reads(kb_thread* thread, u32 site, u32 warp, u32 offset) {
  using namespace kb;
  Thread& first = thread_of(thread).home().threads[thread->index / 128 * 128 + warp * 32];
  u64 address = thread->block->shared + offset;
  if (the_grid.checking)
    checks::async_access(first, thread->product, true, address, {KB_ACCESS(site, 16, KB_READ)}, nullptr);
  return storage(address);
}

void kb_product_commit(kb_thread* t) {
  kb::made_on_demand(kb::thread_of(t).under_way).product_groups.commit();
}

// The product is the whole warpgroup's, so one warp's wait speaks for all. CUTLASS relies on that.
void kb_product_wait(kb_thread* thread, u32 groups_left) {
  using namespace kb;
  Thread& t = thread_of(thread);
  u32 last = made_on_demand(t.under_way).product_groups.finish_all_but(groups_left);
  t.products_done = std::max(t.products_done, last);
  order::has_waited(t, product_queue(t), last);
}

void kb_result_is_early(kb_thread* thread, u32 site, u32 product) {
  using namespace kb;
  if (checks::is_first(checks::Finding::early_result, order::site_of_operation(product)))
    emit(messages::Finding{
        .kind = "early-result",
        .access = checks::describe(thread_of(thread), site, KB_READ),
        .earlier = checks::describe(thread_of(thread), order::site_of_operation(product), KB_WRITE)});
}
