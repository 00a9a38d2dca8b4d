#pragma once

#include <cstdint>
#include <string>

namespace sinew {

class Options;

enum class RendererKind : std::uint8_t {
  /// MuJoCo's own renderer, on a graphics card or on Mesa: the reference.
  kOpenGl,
  /// Sinew's rasteriser, which draws the same picture much faster than Mesa.
  kCpu,
};

/// `--env.renderer`. A simulator's options hold one, and call `describe` from their own.
struct RendererOptions {
  std::string name = "auto";

  void describe(Options& options);
};

}  // namespace sinew
