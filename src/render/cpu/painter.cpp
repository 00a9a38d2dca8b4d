#include "render/cpu/painter.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"

namespace sinew::raster {
namespace {

/// A tag is an item's index plus one, above this many bits for its triangle.
int triangle_bits(const Frame& frame) { return 32 - std::bit_width(frame.items.size() + 1); }

bool is_drawn_in(const Frame& frame, const View& view, int index) {
  return !view.mirror_plane || (index != frame.mirror->item && !frame.items[index].is_backdrop());
}

}  // namespace

Painter::Painter(Library& library, const Grid& grid, const Kernels& kernels)
    : library_(library), grid_(grid), kernels_(kernels) {}

void Painter::paint(const Frame& frame, std::span<const Rect> regions, bool mirror,
                    std::uint8_t* rgb) {
  clear(direct_, frame, regions);
  if (direct_.surface.window.empty()) return;
  order_items(frame);
  all_lights_.clear();
  shadowless_lights_.clear();
  for (const Light& light : frame.lights) {
    all_lights_.push_back(&light);
    if (!light.shadow) shadowless_lights_.push_back(&light);
  }

  find_nearest(direct_, frame, frame.view);
  shade_opaque(direct_, frame, frame.view);
  if (frame.mirror) add_reflection(frame);
  for (const Light& light : frame.lights) {
    if (light.shadow) add_shadowed_light(frame, light);
  }
  blend_transparent(direct_, frame, frame.view);
  kernels_.resolve(direct_.surface, mirror, rgb);
}

void Painter::clear(Layer& layer, const Frame& frame, std::span<const Rect> regions) const {
  Surface& surface = layer.surface;
  const Rect all = grid_.cells();
  surface.grid = grid_;
  surface.columns = (all.right / kTileSide) + 1;
  surface.far_depth = static_cast<float>(1 / frame.view.far);
  const std::size_t count = std::size_t{1} * surface.columns * ((all.top / kTileSide) + 1);
  surface.tiles.resize(count);
  surface.floors.resize(count);
  surface.states.assign(count, TileState::kSkipped);
  Rect tiles{all.right, all.top, -1, -1};
  for (const Rect& region : regions) {
    if (region.empty()) continue;
    const Rect part{region.left / kTileSide, region.bottom / kTileSide, region.right / kTileSide,
                    region.top / kTileSide};
    for (int row = part.bottom; row <= part.top; ++row) {
      std::fill_n(&surface.states[(row * surface.columns) + part.left], part.right - part.left + 1,
                  TileState::kBlank);
    }
    tiles = {std::min(tiles.left, part.left), std::min(tiles.bottom, part.bottom),
             std::max(tiles.right, part.right), std::max(tiles.top, part.top)};
  }
  surface.window = {tiles.left * kTileSide, tiles.bottom * kTileSide,
                    ((tiles.right + 1) * kTileSide) - 1, ((tiles.top + 1) * kTileSide) - 1};
  layer.lists.resize(frame.items.size() + 1);
  for (Fragments& list : layer.lists) list.clear();
}

void Painter::order_items(const Frame& frame) {
  opaque_.clear();
  transparent_.clear();
  for (int index = 0; index < std::ssize(frame.items); ++index) {
    const Item::Role role = frame.items[index].role;
    if (role == Item::Role::kHaze) continue;
    (role == Item::Role::kTransparent ? transparent_ : opaque_).push_back(index);
  }
  const auto distance = [&](int index) { return frame.items[index].distance; };
  std::ranges::stable_sort(opaque_, {}, distance);
  std::ranges::stable_sort(transparent_, {}, distance);
}

void Painter::find_nearest(Layer& layer, const Frame& frame, const View& view) {
  const int shift = triangle_bits(frame);
  for (const int index : opaque_) {
    const Item& item = frame.items[index];
    if (!is_drawn_in(frame, view, index)) continue;
    if (!kernels_.may_show(layer.surface, Footprint(item, view, layer.surface.window))) continue;
    const Mesh& mesh = library_.mesh(item.shape);
    if (mesh.triangles.size() >> shift != 0) {
      fail(
          "The CPU renderer cannot draw a mesh of {} triangles among {} geoms. Use "
          "--env.renderer=opengl.",
          mesh.triangles.size(), frame.items.size());
    }
    kernels_.rasterize(layer.surface, {item, mesh, view}, (index + 1U) << shift);
  }
  kernels_.collect(layer.surface, shift, layer.lists);
}

/// Completes `shading` with what follows from the item and the view.
void Painter::shade(Layer& layer, const Frame& frame, const View& view, int index,
                    std::span<const Fragment> fragments, Shading shading) {
  if (fragments.empty()) return;
  const Item& item = frame.items[index];
  Material& material = shading.material;
  material = item.material;
  if (shading.blend == Blend::kAdd) material.emission = 0;
  if (view.mirror_plane) {
    for (int k = 0; k < 3; ++k) material.rgba[k] *= frame.mirror->reflectance;
  }
  if (material.mapping != Mapping::kNone && material.mapping != Mapping::kFade) {
    shading.texture = &library_.texture(material.texture);
  }
  shading.glow = frame.lights.empty() ? 0.3F : 0;
  kernels_.shade(layer.surface, {item, library_.mesh(item.shape), view}, shading, fragments,
                 scratch_);
}

void Painter::shade_opaque(Layer& layer, const Frame& frame, const View& view) {
  // Lights that cast shadows are added afterwards, except in a mirror, which shows no shadows.
  const bool has_shadows = !view.mirror_plane && shadowless_lights_.size() < all_lights_.size();
  std::size_t done = 0;
  for (const int index : opaque_) {
    const Fragments& fragments = layer.lists[index + 1];
    Shading shading{.lights = has_shadows ? shadowless_lights_ : all_lights_};
    if (has_shadows) {
      depths_.resize(std::max(depths_.size(), done + fragments.size() + kLanes));
      shading.depths = &depths_[done];
      done += fragments.size();
    }
    shade(layer, frame, view, index, fragments, shading);
  }
}

void Painter::blend_transparent(Layer& layer, const Frame& frame, const View& view) {
  const auto find = [&](int index) {
    const Item& item = frame.items[index];
    if (is_drawn_in(frame, view, index) &&
        kernels_.may_show(layer.surface, Footprint(item, view, layer.surface.window))) {
      kernels_.rasterize_over(layer.surface, {item, library_.mesh(item.shape), view},
                              layer.lists[index + 1]);
    }
  };
  const auto blend = [&](int index) {
    shade(layer, frame, view, index, layer.lists[index + 1],
          {.lights = all_lights_, .blend = Blend::kByAlpha});
  };
  if (!frame.items.empty() && frame.items.back().role == Item::Role::kHaze) {
    find(frame.items.size() - 1);
    blend(frame.items.size() - 1);
  }
  // MuJoCo blends each twice: from front to back, then from back to front.
  std::ranges::for_each(transparent_, find);
  std::ranges::for_each(transparent_, blend);
  for (std::size_t i = transparent_.size(); i-- > 0;) blend(transparent_[i]);
}

void Painter::add_reflection(const Frame& frame) {
  const Mirror& mirror = *frame.mirror;
  const Fragments& all = direct_.lists[mirror.item + 1];
  if (all.empty()) return;
  const Mesh& mesh = library_.mesh(frame.items[mirror.item].shape);
  chosen_.clear();
  std::vector<Rect> regions;
  for (const Fragment& fragment : all) {
    if (mesh.triangles[fragment.triangle][0].normal[2] <= 0) continue;
    chosen_.push_back(fragment);
    const int x = fragment.column() & -kTileSide;
    const int y = fragment.row() & -kTileSide;
    if (regions.empty() || regions.back() != Rect{x, y, x, y}) regions.push_back({x, y, x, y});
  }
  if (chosen_.empty()) return;

  clear(reflected_, frame, regions);
  find_nearest(reflected_, frame, mirror.view);
  shade_opaque(reflected_, frame, mirror.view);
  blend_transparent(reflected_, frame, mirror.view);
  kernels_.add_samples(direct_.surface, reflected_.surface, chosen_);
}

void Painter::add_shadowed_light(const Frame& frame, const Light& light) {
  const ShadowMap& map = *light.shadow;
  points_.x.clear();
  points_.y.clear();
  points_.depth.clear();
  // The sky comes last, so leaving it out does not shift the others' depths.
  for (const int index : opaque_) {
    if (frame.items[index].is_backdrop()) break;
    kernels_.project(grid_, frame.view, map, direct_.lists[index + 1],
                     &depths_[points_.depth.size()], points_);
  }
  if (points_.depth.empty()) return;
  bin_receivers(map);
  for (const Item& item : frame.items) {
    if (!item.is_backdrop()) kernels_.cast_shadow(receivers_, map, item, library_.mesh(item.shape));
  }

  const std::array lights{&light};
  const std::uint32_t* receiver = receiver_of_.data();
  for (const int index : opaque_) {
    if (frame.items[index].is_backdrop()) break;
    const Fragments& all = direct_.lists[index + 1];
    chosen_.resize(std::max(chosen_.size(), all.size()));
    std::size_t lit = 0;
    for (const Fragment& fragment : all) {
      chosen_[lit] = fragment;
      lit += receivers_.depth[*receiver++] <= 1 ? 1 : 0;
    }
    shade(direct_, frame, frame.view, index, std::span(chosen_).first(lit),
          {.lights = lights, .blend = Blend::kAdd});
  }
}

void Painter::bin_receivers(const ShadowMap& map) {
  const std::size_t count = points_.depth.size();
  Rect all{map.size, map.size, 0, 0};
  for (std::size_t i = 0; i < count; ++i) {
    all = {std::min(all.left, points_.x[i]), std::min(all.bottom, points_.y[i]),
           std::max(all.right, points_.x[i]), std::max(all.top, points_.y[i])};
  }
  // Bins hold a few points each, and are tall, since each row costs a triangle a loop.
  const auto texels =
      static_cast<std::size_t>(all.right - all.left + 1) * (all.top - all.bottom + 1);
  const int sparseness = std::bit_width(texels / count);
  const int column_shift = std::max((sparseness / 2) - 1, 0);
  const int row_shift = column_shift + 3;
  const int columns = ((all.right - all.left) >> column_shift) + 1;
  receivers_.texels = all;
  receivers_.column_shift = column_shift;
  receivers_.row_shift = row_shift;
  receivers_.columns = columns;

  std::vector<std::uint32_t>& starts = receivers_.starts;
  starts.assign((std::size_t{1} * columns * (((all.top - all.bottom) >> row_shift) + 1)) + 1, 0);
  receiver_of_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    receiver_of_[i] = (((points_.y[i] - all.bottom) >> row_shift) * columns) +
                      ((points_.x[i] - all.left) >> column_shift);
    ++starts[receiver_of_[i]];
  }
  std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
  for (auto* values : {&receivers_.x, &receivers_.y, &receivers_.depth}) {
    values->resize(count + kLanes);
  }
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t at = receiver_of_[i] = --starts[receiver_of_[i]];
    const int x = points_.x[i];
    const int y = points_.y[i];
    receivers_.x[at] = static_cast<float>(x) + 0.5F;
    receivers_.y[at] = static_cast<float>(y) + 0.5F;
    // Nothing is drawn on the map's border, which stands for all that lies outside it.
    const bool on_border = std::min(x, y) == 0 || std::max(x, y) == map.size - 1;
    receivers_.depth[at] = on_border ? 1 : points_.depth[i];
  }
}

}  // namespace sinew::raster
