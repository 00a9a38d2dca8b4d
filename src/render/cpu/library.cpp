#include "render/cpu/library.h"

#include <functional>
#include <list>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/error.h"

namespace sinew::raster {
namespace {

/// Of meshes that no model uses any more, and again of such textures.
constexpr std::size_t kSpareBytes = std::size_t{128} << 20;
constexpr int kPlainShapes = static_cast<int>(Shape::Kind::kPlane);

/// Names content by 128 bits.
class ContentKey {
 public:
  template <class T>
  ContentKey& add(const T* values, std::size_t count) {
    const XXH128_hash_t part = XXH3_128bits(values, count * sizeof(T));
    const std::array<std::uint64_t, 4> both{bits_[0], bits_[1], part.low64, part.high64};
    const XXH128_hash_t whole = XXH3_128bits(both.data(), sizeof(both));
    bits_ = {whole.low64, whole.high64};
    return *this;
  }
  bool operator==(const ContentKey&) const = default;

 private:
  std::array<std::uint64_t, 2> bits_{};
};

/// What has been prepared in this process, the most recently wanted first.
template <class T>
class ContentCache {
 public:
  static std::shared_ptr<const T> get(const ContentKey& key, const std::function<T()>& prepare) {
    static ContentCache cache;
    const std::shared_ptr<Entry> entry = cache.find(key);
    std::call_once(entry->prepared, [&] {
      entry->value.emplace(prepare());
      cache.account(*entry);
    });
    return {entry, &*entry->value};
  }

 private:
  struct Entry {
    ContentKey key;
    std::once_flag prepared;
    std::optional<T> value;
    std::size_t bytes = 0;
  };

  std::shared_ptr<Entry> find(const ContentKey& key) {
    const std::scoped_lock lock(mutex_);
    const auto found =
        std::ranges::find(entries_, key, [](const auto& entry) { return entry->key; });
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      entries_.push_front(std::make_shared<Entry>());
      entries_.front()->key = key;
    }
    return entries_.front();
  }

  void account(Entry& added) {
    const std::scoped_lock lock(mutex_);
    added.bytes = added.value->bytes();
    std::size_t spare = 0;
    entries_.remove_if([&](const std::shared_ptr<Entry>& entry) {
      if (entry.use_count() > 1) return false;
      spare += entry->bytes;
      return spare > kSpareBytes;
    });
  }

  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;
};

ContentKey mesh_key(const mjModel& model, int mesh) {
  const auto rows = [&](ContentKey& key, const auto* table, std::size_t width, const int* first,
                        const int* count) {
    key.add(table + (width * first[mesh]), width * count[mesh]);
  };
  ContentKey key;
  rows(key, model.mesh_vert, 3, model.mesh_vertadr, model.mesh_vertnum);
  rows(key, model.mesh_normal, 3, model.mesh_normaladr, model.mesh_normalnum);
  rows(key, model.mesh_face, 3, model.mesh_faceadr, model.mesh_facenum);
  rows(key, model.mesh_facenormal, 3, model.mesh_faceadr, model.mesh_facenum);
  if (model.mesh_texcoordadr[mesh] >= 0) {
    rows(key, model.mesh_texcoord, 2, model.mesh_texcoordadr, model.mesh_texcoordnum);
    rows(key, model.mesh_facetexcoord, 3, model.mesh_faceadr, model.mesh_facenum);
  }
  return key;
}

/// Whether the byte at `end`, just after a texture, belongs to the model too.
bool is_readable(const mjModel& model, const std::uint8_t* end) {
  const auto* buffer = static_cast<const std::uint8_t*>(model.buffer);
  const std::less<> before;
  return before(end, model.tex_data + model.ntexdata) ||
         (before(buffer, end) && before(end, buffer + model.nbuffer));
}

}  // namespace

Library::Library(const mjModel& model)
    : model_(model), shapes_(kPlainShapes + model.ngeom + model.nmesh), textures_(model.ntex) {}

Library::ShapeSlot& Library::slot(const Shape& shape) {
  if (shape.kind == Shape::Kind::kPlane) return shapes_[kPlainShapes + shape.index];
  if (shape.kind == Shape::Kind::kMesh) return shapes_[kPlainShapes + model_.ngeom + shape.index];
  return shapes_[static_cast<int>(shape.kind)];
}

const Box& Library::box(const Shape& shape) {
  ShapeSlot& kept = slot(shape);
  std::call_once(kept.measured, [&] { kept.box = bounding_box(model_, shape); });
  return kept.box;
}

const Mesh& Library::mesh(const Shape& shape) {
  ShapeSlot& kept = slot(shape);
  std::call_once(kept.prepared, [&] {
    const auto prepare = [&] { return Mesh(triangulate(model_, shape)); };
    kept.mesh = shape.kind == Shape::Kind::kMesh
                    ? ContentCache<Mesh>::get(mesh_key(model_, shape.index), prepare)
                    : std::make_shared<const Mesh>(prepare());
  });
  return *kept.mesh;
}

const Texture& Library::texture(int index) {
  TextureSlot& kept = textures_[index];
  std::call_once(kept.prepared, [&] {
    Image image{.texels = model_.tex_data + model_.tex_adr[index],
                .channels = model_.tex_nchannel[index],
                .width = model_.tex_width[index],
                .height = model_.tex_height[index]};
    if (image.channels != 3 && image.channels != 4) {
      fail("Cannot draw texture {} of the scene: it has {} channels, not 3 or 4.", index,
           image.channels);
    }
    const std::size_t size = std::size_t{1} * image.channels * image.width * image.height;
    if (model_.tex_type[index] != mjTEXTURE_2D && image.height != image.width) {
      image.height = image.width;
      image.faces = 6;
    }
    if (!is_readable(model_, image.texels + size)) {
      kept.padded.resize(size + 1);
      std::copy_n(image.texels, size, kept.padded.data());
      image.texels = kept.padded.data();
    }
    const std::array layout{image.channels, image.width, image.height, image.faces};
    const ContentKey key = ContentKey().add(layout.data(), layout.size()).add(image.texels, size);
    kept.texture.emplace(image, ContentCache<Mipmaps>::get(key, [&] { return Mipmaps(image); }));
  });
  return *kept.texture;
}

}  // namespace sinew::raster
