// What a translated kernel (C) and the executor (C++) share for textures and surfaces.
#pragma once
#include "abi.h"

typedef struct {
  u64 texture;
  u32 sides;  // How many coordinates there are. A cubemap has three.
  int is_cube, has_integer_coordinates;
  int gathered;  // One more than the channel of a tld4, or zero.
  u32 layer;
  u32 at[3];  // As bits.
  float level, gradients[2][3];
} kb_fetch;

enum kb_boundary { KB_TRAP, KB_CLAMP, KB_ZERO };

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
void kb_texture(kb_thread* t, u32 site, const kb_fetch* fetch, u32* channels);
// The address of what `access` reaches, or zero if there is nothing. A layer counts as `z`.
u64 kb_surface(kb_thread* t, u32 access, u64 surface, s32 byte, s32 y, s32 z, enum kb_boundary boundary);
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
