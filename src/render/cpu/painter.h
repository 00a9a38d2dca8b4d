#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "render/cpu/kernels.h"
#include "render/cpu/library.h"

namespace sinew::raster {

/// Draws frames on one thread: first which triangle is nearest at each sample, then the colours of
/// those that are, then reflections, shadows and what is transparent. It keeps only memory from one
/// frame to the next.
class Painter {
 public:
  /// `library` must outlive this object.
  Painter(Library& library, const Grid& grid, const Kernels& kernels);

  /// Writes every tile of the picture that touches one of `regions`, which are of cells, and leaves
  /// the others. A pixel's value does not depend on the regions, unless a light casts shadows.
  void paint(const Frame& frame, std::span<const Rect> regions, bool mirror, std::uint8_t* rgb);

 private:
  /// One view's samples, and the fragments that show in it: those of item I are in list I + 1.
  struct Layer {
    Surface surface;
    std::vector<Fragments> lists;
  };

  void clear(Layer& layer, const Frame& frame, std::span<const Rect> regions) const;
  void order_items(const Frame& frame);
  void find_nearest(Layer& layer, const Frame& frame, const View& view);
  void shade(Layer& layer, const Frame& frame, const View& view, int index,
             std::span<const Fragment> fragments, Shading shading);
  void shade_opaque(Layer& layer, const Frame& frame, const View& view);
  void blend_transparent(Layer& layer, const Frame& frame, const View& view);
  void add_reflection(const Frame& frame);
  void add_shadowed_light(const Frame& frame, const Light& light);
  void bin_receivers(const ShadowMap& map);

  Library& library_;
  Grid grid_;
  const Kernels& kernels_;
  Layer direct_;
  Layer reflected_;
  /// Indices of items, the nearest first.
  std::vector<int> opaque_;
  std::vector<int> transparent_;
  std::vector<const Light*> all_lights_;
  std::vector<const Light*> shadowless_lights_;
  ShadingScratch scratch_;
  Fragments chosen_;
  /// For shadows: 1 / w at the direct view's opaque fragments, their places in a map, and where
  /// each is among the receivers.
  std::vector<float> depths_;
  MapPoints points_;
  std::vector<std::uint32_t> receiver_of_;
  Receivers receivers_;
};

}  // namespace sinew::raster
