#pragma once

// What the kernels' parts, the -inl.h files, need. It must come before any choice of instruction
// set, so that no shared inline function is compiled for one that the processor may lack.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include "render/cpu/clip.h"
#include "render/cpu/kernels.h"

// Vectors are passed only between functions of one file.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace sinew::raster {

// The compilers' own vector types: arithmetic works lane by lane and with scalars, a comparison
// gives Ints of 0 or -1, and `?:` selects. A cast from one to another keeps the bits.
using Floats = float __attribute__((vector_size(32)));
using Ints = std::int32_t __attribute__((vector_size(32)));
using Words = std::uint32_t __attribute__((vector_size(32)));
using Shorts = std::uint16_t __attribute__((vector_size(32)));
using Bytes = std::uint8_t __attribute__((vector_size(32)));
using FourFloats = float __attribute__((vector_size(16)));
using FourWords = std::uint32_t __attribute__((vector_size(16)));
using SixteenBytes = std::uint8_t __attribute__((vector_size(16)));

}  // namespace sinew::raster
