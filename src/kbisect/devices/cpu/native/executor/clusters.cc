// Which blocks make a cluster, where their shared memory is, and their barrier.
#include "checks/checks.h"
#include "executor/grid.h"

namespace kb {
namespace {

// No two phases have the same number, so a thread's arrival needs no resetting.
u32 new_phase() {
  static u32 phases;
  return ++phases;
}

u32 live_threads(const Cluster& cluster) {
  u32 count = 0;
  for (const Block* block : cluster.blocks) count += block->live_count;
  return count;
}

void open_if_all_came(Cluster& cluster) {
  if (cluster.arrivals < live_threads(cluster)) return;
  cluster.arrivals = 0;
  cluster.phase = new_phase();
  cluster.completed = cluster.gathering;
  for (Thread* t : std::exchange(cluster.waiting, {})) t->home().ready.add(t->index);
}

}  // namespace

u64 block_of_cluster(u64 cluster, u32 rank) {
  const Grid& grid = the_grid;
  u64 block = 0, stride = 1;
  for (u32 axis = 0; axis < 3; stride *= grid.nctaid[axis++]) {
    u32 side = grid.cluster[axis], count = grid.nctaid[axis] / side;
    block += (cluster % count * side + rank % side) * stride;
    cluster /= count, rank /= side;
  }
  return block;
}

u64 cluster_of_block(u64 block) {
  const Grid& grid = the_grid;
  u64 cluster = 0, stride = 1;
  for (u32 axis = 0; axis < 3; block /= grid.nctaid[axis++]) {
    cluster += block % grid.nctaid[axis] / grid.cluster[axis] * stride;
    stride *= grid.nctaid[axis] / grid.cluster[axis];
  }
  return cluster;
}

void form_cluster(Block* const* blocks) {
  Cluster& cluster = blocks[0]->led;
  cluster.blocks.assign(blocks, blocks + the_grid.cluster_size);
  cluster.phase = new_phase();
  cluster.arrivals = 0;
  cluster.gathering = cluster.completed = nullptr;
  for (Block* block : cluster.blocks) block->cluster = &cluster;
}

Block* peer_holding(const Thread& t, u64 address) {
  for (Block* block : t.home().cluster->blocks)
    if (address - block->shared < KB_SHARED_WINDOW) return block;
  return nullptr;
}

void cluster_loses_thread(Thread& t) {
  Cluster& cluster = *t.home().cluster;
  if (t.cluster_phase == cluster.phase)
    cluster.arrivals--;
  else
    cluster.gathering = knowledge::join(cluster.gathering, order::release(t, false));
  if (cluster.arrivals) open_if_all_came(cluster);
}

void report_cluster_deadlock(const Cluster& cluster) {
  if (cluster.waiting.empty()) return;
  emit(messages::Deadlock{.kind = "deadlock",
                          .access = checks::describe(*cluster.waiting[0], cluster.waiting[0]->wait_site),
                          .arrived = cluster.arrivals,
                          .expected = live_threads(cluster)});
}

}  // namespace kb

void kb_cluster_arrive(kb_thread* thread, int releases) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Cluster& cluster = *t.home().cluster;
  cluster.gathering = knowledge::join(cluster.gathering, order::release(t, !releases));
  cluster.arrivals += std::exchange(t.cluster_phase, cluster.phase) != cluster.phase;
  open_if_all_came(cluster);
}

void kb_cluster_wait(kb_thread* thread, u32 site) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Cluster& cluster = *t.home().cluster;
  if (t.cluster_phase == cluster.phase) {
    t.wait_site = site;
    cluster.waiting.push_back(&t);
    t.home().ready.remove(t.index);
    switch_away(t);
  }
  order::learn(t, cluster.completed);
}

// A rank that the cluster lacks leads to a window that is no block's.
s32 kb_distance_to_peer(kb_thread* t, u32 rank) {
  auto& blocks = kb::thread_of(t).home().cluster->blocks;
  return (rank < blocks.size() ? blocks[rank]->shared : kb::kSharedEnd - KB_SHARED_WINDOW) - t->block->shared;
}

u32 kb_rank_holding(kb_thread* t, u64 address) {
  auto& blocks = kb::thread_of(t).home().cluster->blocks;
  return std::find(blocks.begin(), blocks.end(), kb::peer_holding(kb::thread_of(t), address)) -
         blocks.begin();
}
