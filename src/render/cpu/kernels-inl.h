// All the kernels. A file includes this inside a namespace of its own, once it has chosen an
// instruction set.

// clang-format off
#include "render/cpu/lanes-inl.h"
#include "render/cpu/cull-inl.h"
#include "render/cpu/rasterize-inl.h"
#include "render/cpu/samples-inl.h"
#include "render/cpu/filter-inl.h"
#include "render/cpu/light-inl.h"
#include "render/cpu/shade-inl.h"
#include "render/cpu/shadow-inl.h"
// clang-format on

constexpr Kernels kKernels{.may_show = may_show,
                           .rasterize = rasterize,
                           .rasterize_over = rasterize_over,
                           .collect = collect,
                           .shade = shade,
                           .add_samples = add_samples,
                           .project = project,
                           .cast_shadow = cast_shadow,
                           .resolve = resolve};
