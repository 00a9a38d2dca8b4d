#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "render/cpu/frame.h"
#include "render/cpu/mesh.h"
#include "render/cpu/texture.h"

namespace sinew::raster {

/// In cells.
inline constexpr int kTileSide = 8;
inline constexpr int kTileRowSamples = 4 * kTileSide;
inline constexpr int kTileSamples = kTileRowSamples * kTileSide;

/// Samples row by row from the bottom, cell by cell.
struct alignas(64) Tile {
  /// 1 / w, so nearer is greater.
  std::array<float, kTileSamples> depth;
  /// First the tag of the nearest triangle, and once that is shaded its RGBA. 0 is none, or black.
  std::array<std::uint32_t, kTileSamples> value;
};

enum class TileState : std::uint8_t {
  /// Not wanted. Its samples may be written, and are never read.
  kSkipped,
  /// Nothing has been drawn there, and its samples have yet to be cleared.
  kBlank,
  kOpen,
};

/// What is drawn on.
struct Surface {
  Grid grid;
  /// Of tiles.
  int columns = 0;
  /// Holds every cell that is wanted.
  Rect window;
  float far_depth = 0;
  std::vector<Tile> tiles;
  std::vector<TileState> states;
  /// No sample of the open tile is farther.
  std::vector<float> floors;
};

/// The samples of one pixel that one triangle covers. They share a colour.
struct Fragment {
  static constexpr int kRowShift = 14;
  static constexpr int kSamplesShift = 28;
  static constexpr std::uint32_t kCoordinate = (1U << kRowShift) - 1;

  [[nodiscard]] int column() const { return static_cast<int>(place & kCoordinate); }
  [[nodiscard]] int row() const { return static_cast<int>((place >> kRowShift) & kCoordinate); }

  /// The cell's column and row, and a bit for each of its samples.
  std::uint32_t place;
  std::uint32_t triangle;
};
using Fragments = std::vector<Fragment>;

/// An item as one view sees it.
struct Placed {
  const Item& item;
  const Mesh& mesh;
  const View& view;
};

enum class Blend : std::uint8_t { kReplace, kAdd, kByAlpha };

/// How fragments get their colour.
struct Shading {
  Material material;
  const Texture* texture = nullptr;
  /// An item of the backdrop takes no light, and keeps its own colour.
  std::span<const Light* const> lights;
  /// The light that comes from everywhere.
  float glow = 0;
  Blend blend = Blend::kReplace;
  /// If not null, gets 1 / w at each fragment, and up to seven more values.
  float* depths = nullptr;
};

/// A triangle's colour and texture coordinates across the picture.
struct alignas(32) Gradients {
  std::array<float, 24> values;
};

/// Memory that `shade` keeps between calls.
struct ShadingScratch {
  /// For each triangle of the mesh.
  std::vector<std::uint32_t> last_fragments;
  /// Those that show, in the order of `gradients`.
  std::vector<std::uint32_t> triangles;
  /// For each fragment: its triangle's position there, and its place.
  std::vector<std::uint32_t> slots;
  std::vector<std::uint32_t> places;
  std::vector<Gradients> gradients;
};

/// The points that may lie in a shadow, at the middles of their texels in its map. They are sorted
/// into a grid of bins, row by row.
struct Receivers {
  Rect texels;
  int column_shift = 0;
  int row_shift = 0;
  int columns = 0;
  /// Where each bin's points start.
  std::vector<std::uint32_t> starts;
  /// These are padded to whole vectors. A point in shadow is given an infinite depth.
  std::vector<float> x;
  std::vector<float> y;
  std::vector<float> depth;
};

/// A fragment's place in a shadow map.
struct MapPoints {
  std::vector<std::int32_t> x;
  std::vector<std::int32_t> y;
  std::vector<float> depth;
};

/// The loops that work on vectors. Every version gives the same bits.
struct Kernels {
  /// Whether anything as near as that could still show in those cells.
  bool (*may_show)(const Surface& surface, const Footprint& footprint);
  /// Where its triangles are nearest so far, stores `tag` plus their index.
  void (*rasterize)(Surface& surface, const Placed& placed, std::uint32_t tag);
  /// Lists where its triangles lie before what is stored, and stores nothing.
  void (*rasterize_over)(Surface& surface, const Placed& placed, Fragments& fragments);
  /// Lists the surface's fragments in `lists[tag >> shift]`.
  void (*collect)(const Surface& surface, int shift, std::span<Fragments> lists);
  void (*shade)(Surface& surface, const Placed& placed, const Shading& shading,
                std::span<const Fragment> fragments, ShadingScratch& scratch);
  /// Adds the colours of `other` at the samples of `fragments`.
  void (*add_samples)(Surface& surface, const Surface& other, std::span<const Fragment> fragments);
  /// Appends to `points`. `depths` is as `shade` left it.
  void (*project)(const Grid& grid, const View& view, const ShadowMap& map,
                  std::span<const Fragment> fragments, const float* depths, MapPoints& points);
  void (*cast_shadow)(Receivers& receivers, const ShadowMap& map, const Item& item,
                      const Mesh& mesh);
  /// Writes the pixels of the tiles that are not skipped, as RGB with the top row first.
  void (*resolve)(const Surface& surface, bool mirror, std::uint8_t* rgb);
};

/// For any processor.
const Kernels& portable_kernels();
/// Null unless this processor has AVX2.
const Kernels* avx2_kernels();

}  // namespace sinew::raster
