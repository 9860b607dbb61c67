// cp.async. The bytes land as late as is legal, at the wait, so that a missing wait shows.
#include <algorithm>
#include <cstring>

#include "checks/junk.h"
#include "executor/grid.h"

void kb_copy_async(kb_thread* thread, u32 site, u64 to, u64 from, u32 size, u32 from_size) {
  kb::Thread& t = kb::thread_of(thread);
  t.copies.push_back({to, from, site, size, std::min(size, from_size), t.copy_group});
}

void kb_copy_commit(kb_thread* thread) { kb::thread_of(thread).copy_group++; }

void kb_copy_wait(kb_thread* thread, u32 groups_left) {
  kb::Thread& t = kb::thread_of(thread);
  auto copy = t.copies.begin();
  for (; copy != t.copies.end() && t.copy_group - copy->group > groups_left; ++copy) {
    u8 bytes[16] = {};
    kb::shadows::Byte junk[16] = {};
    u32 step = copy->from_size == copy->size ? copy->size : 1;
    for (u32 at = 0; at < copy->from_size; at += step) {
      memcpy(bytes + at, kb_read(thread, copy->from + at, KB_ACCESS(copy->site, step, KB_READ)), step);
      for (u32 i = 0; kb_has_junk && i < step; i++) junk[at + i] = kb::shadows::given_byte(i);
    }
    memcpy(kb_write(thread, copy->to, KB_ACCESS(copy->site, copy->size, KB_WRITE), bytes), bytes, copy->size);
    for (u32 i = 0; kb_has_junk && i < copy->size; i++) kb::junk::store(t, copy->site, copy->to + i, junk[i]);
    t.changed = 1;
  }
  t.copies.erase(t.copies.begin(), copy);
}

void kb::finish_copies(Thread& t) {
  kb_copy_commit(&t);
  kb_copy_wait(&t, 0);
}
