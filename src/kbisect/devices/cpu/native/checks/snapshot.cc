#include "checks/snapshot.h"

#include <cstdio>
#include <set>

#include "checks/initialized.h"

namespace kb::snapshot {
namespace {

constexpr u64 kChunk = 256, kMaxChunks = (64 << 20) / kChunk, kMaxTouches = 1 << 18;
enum Use : u8 { kWasSet = 1, kRead = 2, kWritten = 4 };

struct Chunk {
  u64 address;
  u8 before[kChunk], after[kChunk], uses[kChunk];
};

struct Touch {
  u64 address;
  u32 block, thread, epoch;
  u8 size, is_shared, reads, writes;
};

struct Taking {
  messages::Snapshot event;
  std::set<u64> pointers;
  std::map<u64, Chunk> chunks;
  std::vector<Touch> touches;
};

FILE* create(const char* name) {
  FILE* file = fopen((getenv("KBISECT_RUN") + std::string(name)).c_str(), "w");
  if (!file) refuse("the launch's data cannot be saved");
  return file;
}

Chunk& chunk_at(u64 address) {
  auto& chunks = immortal<Taking>().chunks;
  auto [entry, is_new] = chunks.try_emplace(address / kChunk * kChunk);
  Chunk& chunk = entry->second;
  if (!is_new) return chunk;
  if (chunks.size() > kMaxChunks) refuse("the launch touches more than 64 MB");
  chunk.address = entry->first;
  memcpy(chunk.before, storage(chunk.address), kChunk);
  for (u64 i = 0; i < kChunk; i++)
    chunk.uses[i] = is_mapped(address) || initialized::any(chunk.address + i, 1) ? kWasSet : 0;
  return chunk;
}

}  // namespace

void launch_begins(const Kernel& kernel, const Shape& shape, const std::string& parameters, u64 number) {
  if (!kernel.is_watched || (settings().snapshot != kFirstLaunch && settings().snapshot != number)) return;
  is_taking = true;
  Taking& taking = immortal<Taking>();
  for (u64 at = 0, word; at + 8 <= parameters.size(); at += 8) {
    memcpy(&word, &parameters[at], 8);
    if (in_arena(word)) taking.pointers.insert(word);
  }
  taking.event = {.launch = shape.of(kernel),
                  .cooperative = shape.cooperative,
                  .cluster = {shape.cluster[0], shape.cluster[1], shape.cluster[2]},
                  .parameters = parameters,
                  .variables = kernel.variables,
                  .allocations = {}};
}

void access(const Thread& t, u64 address, Access access, bool reads, bool writes) {
  Taking& taking = immortal<Taking>();
  bool shared = is_shared(address);
  if (taking.touches.size() < kMaxTouches)
    taking.touches.push_back({shared ? address % KB_SHARED_WINDOW : address, static_cast<u32>(t.home().id),
                              t.index, t.home().barrier_epoch, static_cast<u8>(access.size()), shared, reads,
                              writes});
  if (shared) return;
  u8* uses = chunk_at(address).uses + address % kChunk;
  for (u32 i = 0; i < access.size(); i++) uses[i] |= (reads ? kRead : 0) | (writes ? kWritten : 0);
}

void launch_ends() {
  if (!is_taking) return;
  Taking& taking = immortal<Taking>();
  FILE *chunks = create("/snapshot-chunks"), *touches = create("/snapshot-touches");
  for (auto& [address, chunk] : taking.chunks) {
    memcpy(chunk.after, storage(address), kChunk);
    fwrite(&chunk, sizeof chunk, 1, chunks);
    taking.pointers.insert(address);
  }
  fwrite(taking.touches.data(), sizeof(Touch), taking.touches.size(), touches);
  for (FILE* file : {chunks, touches})
    if (ferror(file) || fclose(file)) refuse("the launch's data cannot be saved");
  std::set<const Allocation*> allocations;
  for (u64 pointer : taking.pointers) allocations.insert(allocation_near(pointer));
  allocations.erase(nullptr);
  for (const Allocation* each : allocations) taking.event.allocations.push_back({each->address, each->size});
  emit(taking.event);
  end_run(0);
}

}  // namespace kb::snapshot
