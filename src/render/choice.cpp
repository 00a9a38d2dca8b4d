#include "render/choice.h"

#include "base/options.h"

namespace sinew {

void RendererOptions::describe(Options& options) {
  options
      .add("renderer", name, "what draws the cameras; auto is opengl on a graphics card, else cpu")
      .one_of({"auto", "opengl", "cpu"});
}

}  // namespace sinew
