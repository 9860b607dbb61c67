// What a thread knows to have happened elsewhere: an immutable map from a party to an epoch.
// It is a Patricia tree, so that joining two that share most of their history costs little.
#pragma once
#include "kernel/abi.h"

namespace kb {

struct KnowledgeNode;
using Knowledge = const KnowledgeNode*;

namespace knowledge {
Knowledge fact(u64 party, u32 epoch);
Knowledge join(Knowledge a, Knowledge b);
u32 epoch_of(Knowledge known, u64 party);  // Zero if unknown.
void forget_all();
}  // namespace knowledge

}  // namespace kb
