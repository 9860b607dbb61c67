// Unwinding takes microseconds, and a loop makes the same calls again and again. So each unwinding leaves a
// trail of the words of the stack that decided it. If they are the same the next time, so is the chain.
#include "core/call_chains.h"

#include <unwind.h>

#include <map>
#include <set>

#include "core/channel.h"

namespace kb {
namespace chains {
namespace {

constexpr size_t kMaxFrames = 68, kMaxSteps = 1 << 17;
constexpr int kRbp = 6;  // Its number in DWARF.

using Word = void*;
using Chain = std::vector<void*>;

// Either a word to look at, whose value says how to go on, or the end of a trail.
struct Step {
  const Word* word = nullptr;
  std::map<Word, Step> next;
  const Chain* chain = nullptr;
};

struct Known {
  std::set<Chain> chains;
  std::map<Word, Step> trails;  // By the place on the stack where they start.
  size_t steps = 0;
};

struct Frame {
  Word address;
  const Word *bottom, *rbp;
};

std::vector<Frame> unwind() {
  std::vector<Frame> frames;
  auto visit = [](_Unwind_Context* context, void* data) {
    auto& frames = *static_cast<std::vector<Frame>*>(data);
    if (!_Unwind_GetIP(context)) return _URC_END_OF_STACK;
    frames.push_back({reinterpret_cast<Word>(_Unwind_GetIP(context)),
                      reinterpret_cast<Word*>(_Unwind_GetCFA(context)),
                      reinterpret_cast<Word*>(_Unwind_GetGR(context, kRbp))});
    return frames.size() < kMaxFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(visit, &frames);
  return frames;
}

// The words that lead from `start` to the last frame. None if a frame is of another kind, such as a signal's.
std::vector<const Word*> trail_of(const std::vector<Frame>& frames, const Word* start) {
  std::vector<const Word*> words;
  const Word* saved_rbp = nullptr;
  for (size_t i = 0; i + 1 < frames.size(); i++) {
    const Frame &frame = frames[i], &caller = frames[i + 1];
    if (caller.bottom <= start) continue;
    const Word* return_address = caller.bottom - 1;
    if (return_address < frame.bottom || *return_address != caller.address) return {};
    // A frame has a fixed size, unless it has a frame pointer. Then that says where it ends.
    if (frame.rbp >= frame.bottom && frame.rbp < return_address && frame.rbp[1] == caller.address &&
        frame.rbp != start) {
      // One that was realigned has only a copy of its return address there.
      if (!saved_rbp || frame.rbp + 1 != return_address) return {};
      words.push_back(saved_rbp);
    }
    words.push_back(return_address);
    if (caller.rbp == frame.rbp) continue;
    saved_rbp = nullptr;
    for (const Word* word = return_address; !saved_rbp && word-- > frame.bottom;)
      if (*word == caller.rbp) saved_rbp = word;
  }
  return words;
}

const Chain& learn(Known& known, Word* start) {
  std::vector<Frame> frames = unwind();
  Chain addresses;
  for (const Frame& frame : frames) addresses.push_back(frame.address);
  const Chain& chain = *known.chains.insert(addresses).first;
  std::vector<const Word*> words = trail_of(frames, start);
  if (words.empty()) return chain;
  if ((known.steps += words.size()) > kMaxSteps) known.trails.clear(), known.steps = 0;
  Step* step = &known.trails[start];
  for (const Word* word : words) {
    if (step->word != word) *step = {word, {}, nullptr};
    step = &step->next[*word];
  }
  *step = {nullptr, {}, &chain};
  return chain;
}

}  // namespace
}  // namespace chains

__attribute__((noinline)) const std::vector<void*>& call_chain() {
  auto& known = immortal<chains::Known>();
  void* start = __builtin_frame_address(0);
  const auto* choices = &known.trails;
  for (auto found = choices->find(start); found != choices->end();) {
    const chains::Step& step = found->second;
    if (step.chain) return *step.chain;
    choices = &step.next;
    found = choices->find(*step.word);
  }
  const auto& chain = chains::learn(known, static_cast<void**>(start));
  asm volatile("");  // No tail call: the trail starts in this frame.
  return chain;
}

}  // namespace kb
