#pragma once

#include <mujoco/mujoco.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "render/cpu/shapes.h"
#include "render/cpu/texture.h"

namespace sinew::raster {

/// A model's shapes and textures, each prepared when it is first asked for. What an earlier model
/// had prepared from the same content is used again. Thread-safe.
class Library {
 public:
  /// `model` must outlive this object.
  explicit Library(const mjModel& model);

  [[nodiscard]] const mjModel& model() const { return model_; }
  const Box& box(const Shape& shape);
  const Mesh& mesh(const Shape& shape);
  const Texture& texture(int index);

 private:
  struct ShapeSlot {
    std::once_flag measured;
    Box box;
    std::once_flag prepared;
    std::shared_ptr<const Mesh> mesh;
  };
  struct TextureSlot {
    std::once_flag prepared;
    /// Only where the byte after the model's texels may not be read.
    std::vector<std::uint8_t> padded;
    std::optional<Texture> texture;
  };

  ShapeSlot& slot(const Shape& shape);

  const mjModel& model_;
  std::vector<ShapeSlot> shapes_;
  std::vector<TextureSlot> textures_;
};

}  // namespace sinew::raster
