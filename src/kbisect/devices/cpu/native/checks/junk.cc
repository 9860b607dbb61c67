#include "checks/junk.h"

#include <unordered_map>

#include "checks/findings.h"
#include "checks/initialized.h"
#include "checks/offers.h"

u32 kb_has_junk;

namespace kb::junk {
namespace {

constexpr u32 kFirstNumber = -1u >> KB_READ_SHIFT, kMaxSites = 1 << 16;

struct Read {
  u64 address;
  Access access;
  const Thread* thread;
  bool may_be_padding;
};

// Junk cannot leave its cluster, since global memory holds none.
struct Held {
  std::vector<Read> reads;
  std::unordered_map<u32, u32> latest_of_site;  // Once the numbers run short.
  // A shared byte that holds junk also counts as unwritten, so no other access needs to look here.
  std::unordered_map<u64, shadows::Byte> shared, own;
};

Held& held_by(const Thread& t) { return kept_for<Held>(*t.home().cluster->blocks[0]); }

u32 number(const Thread& t, u64 address, Access access, bool may_be_padding) {
  Held& held = held_by(t);
  u32 index = held.reads.size();
  if (index >= kFirstNumber - kMaxSites)
    index = held.latest_of_site.try_emplace(access.site(), index).first->second;
  if (index == held.reads.size()) held.reads.push_back({address, access, &t, may_be_padding});
  return (kFirstNumber - index) << KB_READ_SHIFT;
}

const Read& read_behind(const Thread& t, u32 shadow) {
  return held_by(t).reads[kFirstNumber - (shadow >> KB_READ_SHIFT)];
}

void report(u32 site, const Read& read, bool is_copy) {
  if (!checks::is_first(checks::Finding::uninitialized, read.access.site(), 0, is_copy)) return;
  messages::Finding finding = checks::bad_access(is_copy ? "copied-unwritten" : "uninitialized", *read.thread,
                                                 read.address, read.access);
  finding.used_at = site;
  emit(finding);
}

// Threads take turns with the same stacks, so each has keys of its own.
u64 own_key(const Thread& t, const void* byte) { return static_cast<u64>(t.index) << 48 | address_of(byte); }

shadows::Byte own_byte(const Thread& t, const u8* byte) {
  const auto& own = kept_for<Held>(t.home()).own;
  auto found = own.find(own_key(t, byte));
  return found == own.end() ? 0 : found->second;
}

void set_own_byte(const Thread& t, const u8* byte, shadows::Byte shadow) {
  auto& own = kept_for<Held>(t.home()).own;
  if (shadow)
    own[own_key(t, byte)] = shadow;
  else
    own.erase(own_key(t, byte));
}

void read_own(const Thread& t, const u8* start, u32 size) {
  shadows::Byte bytes[shadows::kMaxGiven];
  size = std::min(size, shadows::kMaxGiven);
  for (u32 i = 0; i < size; i++) bytes[i] = own_byte(t, start + i);
  shadows::give(0, bytes, size);
}

// Setting a bit-field reads its word, and puts the other bits back as they were.
bool sets_some_bits(const Thread& t, u64 address, u32 size, u32 shadow) {
  if (!(shadow & KB_IS_EXACT) || size > 8 || is_local(address) || is_shared(address)) return false;
  return read_behind(t, shadow).address == address && ~kb_junk_bits(shadow) << (64 - 8 * size);
}

void put_back(const Thread& t, u32 site, u64 address, u32 size, u32 shadow) {
  for (u32 i = 0; i < size; i++)
    if (static_cast<u8>(kb_junk_bits(shadow) >> 8 * i) == 0xff) initialized::unmark(address + i);
  if (const Read& read = read_behind(t, shadow); !read.may_be_padding) report(site, read, true);
}

}  // namespace

void launch_begins() {
  if (!std::exchange(kb_has_junk, 0)) return;
  immortal<std::deque<Held>>().clear();
  offers::launch_begins();
  shadows::launch_begins();
}

void block_begins(const Block& block) {
  if (!kb_has_junk) return;
  kept_for<Held>(block) = {};
  offers::block_begins(block);
}

void read(const Thread& t, u64 address, Access access) {
  u32 size = std::min(access.size(), shadows::kMaxGiven), fresh = 0;
  bool is_partly_written = initialized::any(address, size);
  // An atomic on a byte or a half is made of one on its whole word.
  if (is_partly_written && access.kind() >= KB_ATOMIC_READ) return;
  bool may_be_copied = is_partly_written || (!is_shared(address) && !access.writes());
  kb_has_junk = 1;
  const auto& shared = held_by(t).shared;
  shadows::Byte bytes[shadows::kMaxGiven] = {};
  for (u32 i = 0; i < size; i++) {
    if (initialized::any(address + i, 1)) continue;
    if (auto stored = shared.find(address + i); stored != shared.end()) {
      bytes[i] = stored->second;
      continue;
    }
    if (!fresh) fresh = number(t, address, access, is_partly_written);
    bytes[i] = shadows::byte_of(fresh | may_be_copied * KB_MAY_BE_COPIED, 0xff);
  }
  shadows::give(0, bytes, size);
}

void local_access(const Thread& t, u64 address, Access access, bool reads, bool writes) {
  if (kept_for<Held>(t.home()).own.empty()) return;
  if (reads) read_own(t, storage(address), access.size());
  for (u32 i = 0; writes && i < access.size(); i++) set_own_byte(t, storage(address) + i, 0);
}

void store(const Thread& t, u32 site, u64 address, shadows::Byte byte) {
  if (!byte) return;
  if (is_local(address)) return set_own_byte(t, storage(address), byte);
  if (is_shared(address)) {
    held_by(t).shared[address] = byte;
    return initialized::unmark(address);
  }
  const Read& read = read_behind(t, byte);
  bool is_copy = byte & KB_MAY_BE_COPIED;
  if (is_copy) initialized::unmark(address);
  if (!is_copy || !read.may_be_padding) report(site, read, is_copy);
}

}  // namespace kb::junk

void kb_use(kb_thread* thread, u32 site, u32 shadow) {
  using namespace kb;
  if (shadow) junk::report(site, junk::read_behind(thread_of(thread), shadow), false);
}

void kb_store_junk(kb_thread* thread, u32 site, u64 address, u32 size, u32 count, ...) {
  using namespace kb;
  va_list values;
  va_start(values, count);
  const Thread& t = thread_of(thread);
  address = twin_of_registered(address);
  for (; count--; address += size) {
    u32 shadow = va_arg(values, u32);
    shadows::Byte bytes[16];
    shadows::split(shadow, bytes, size);
    if (junk::sets_some_bits(t, address, size, shadow))
      junk::put_back(t, site, address, size, shadow);
    else
      for (u32 i = 0; i < size; i++) junk::store(t, site, address + i, bytes[i]);
  }
  va_end(values);
}

void kb_pass(kb_thread* thread, const void* bytes, u32 size, u32 count, ...) {
  using namespace kb;
  va_list values;
  va_start(values, count);
  shadows::each_byte(size, count, values, [&](u32 offset, shadows::Byte byte) {
    junk::set_own_byte(thread_of(thread), static_cast<const u8*>(bytes) + offset, byte);
  });
  va_end(values);
}

void kb_pass_on(kb_thread* thread, const void* to, const void* from, u32 size) {
  using namespace kb;
  for (u32 i = 0; i < size; i++)
    junk::set_own_byte(thread_of(thread), static_cast<const u8*>(to) + i,
                       junk::own_byte(thread_of(thread), static_cast<const u8*>(from) + i));
}

void kb_receive(kb_thread* thread, const void* bytes, u32 size) {
  kb::shadows::give_nothing();
  kb::junk::read_own(kb::thread_of(thread), static_cast<const u8*>(bytes), size);
}

void kb_use_passed(kb_thread* thread, u32 site, const void* bytes, u32 size) {
  for (u32 i = 0; kb_has_junk && i < size; i++)
    kb_use(thread, site, kb::junk::own_byte(kb::thread_of(thread), static_cast<const u8*>(bytes) + i));
}
