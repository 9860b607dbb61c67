// All that the scalar form of a kernel may use.
#pragma once
#include "reductions.h"
#include "textures.h"
#include "warpgroup.h"
