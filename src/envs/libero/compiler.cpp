#include "envs/libero/compiler.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>
#include <cstring>
#include <functional>
#include <future>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "envs/libero/model_buffer.h"
#include "formats/png_pixels.h"

namespace sinew::libero {
namespace {

/// Not every geom has a name, so a stand-in carries this plus its mesh's id as its priority, which
/// only collisions read.
constexpr int kStandInPriority = 1 << 24;

struct DeferredMesh {
  std::string file;
  /// Null where MuJoCo has compiled the file.
  std::shared_ptr<const VisualMesh> mesh;
};

struct DeferredTexture {
  std::string file;
  /// Zero where MuJoCo has made the texture.
  PngSize size;
};

/// What was taken out of the specification. Meshes and textures are in the order of their ids.
struct Deferred {
  std::vector<DeferredMesh> meshes;
  std::vector<DeferredTexture> textures;
};

void run_jobs(const std::vector<std::function<void()>>& jobs, int threads) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t job = next++; job < jobs.size(); job = next++) jobs[job]();
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < std::min<std::int64_t>(threads, std::ssize(jobs)); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

template <class Element>
std::vector<Element*> elements_of(mjSpec& spec, mjtObj kind, Element* (*cast)(mjsElement*)) {
  std::vector<Element*> all;
  for (mjsElement* element = mjs_firstElement(&spec, kind); element != nullptr;
       element = mjs_nextElement(&spec, element)) {
    all.push_back(cast(element));
  }
  return all;
}

bool is_only_drawn(const mjsGeom& geom, const mjSpec& spec) {
  const auto& [first, last] = spec.compiler.inertiagrouprange;
  return geom.type == mjGEOM_MESH && geom.contype == 0 && geom.conaffinity == 0 &&
         (geom.group < first || geom.group > last) && geom.alt.type == mjORIENTATION_QUAT &&
         geom.priority == 0;
}

bool is_plain(const mjsMesh& mesh) {
  return *mjs_getString(mesh.name) != '\0' && mesh.inertia == mjMESH_INERTIA_LEGACY &&
         mju_norm3(mesh.refpos) == 0 && mju_norm3(mesh.refquat + 1) == 0;
}

/// A box in the mesh's frame and of its extent leaves MuJoCo with the same bounds and statistics.
void replace_by_box(mjsGeom& geom, const VisualMesh& mesh) {
  mju_normalize4(geom.quat);
  const auto position = std::to_array(geom.pos);
  const auto quaternion = std::to_array(geom.quat);
  mju_mulPose(geom.pos, geom.quat, position.data(), quaternion.data(), mesh.position.data(),
              mesh.quaternion.data());
  for (std::size_t k = 0; k < 3; ++k)
    geom.size[k] = std::max(std::abs(mesh.low[k]), std::abs(mesh.high[k]));
  geom.type = mjGEOM_BOX;
  mjs_setString(geom.meshname, "");
}

void replace_by_tetrahedron(mjsMesh& mesh) {
  constexpr std::array<int, 12> kFaces{0, 2, 1, 0, 1, 3, 0, 3, 2, 1, 2, 3};
  std::array<float, 12> vertices{};
  for (std::size_t k = 0; k < 3; ++k) vertices[3 + 4 * k] = static_cast<float>(1 / mesh.scale[k]);
  mjs_setString(mesh.file, "");
  mjs_setFloat(mesh.uservert, vertices.data(), vertices.size());
  mjs_setInt(mesh.userface, kFaces.data(), kFaces.size());
}

/// Returns the meshes that this model uses. Those in `known` are not read again.
ModelCompiler::Meshes defer_meshes(mjSpec& spec, const ModelCompiler::Meshes& known, int threads,
                                   Deferred& deferred) {
  std::map<std::string, std::vector<mjsGeom*>> users;
  for (mjsGeom* geom : elements_of(spec, mjOBJ_GEOM, mjs_asGeom)) {
    users[mjs_getString(geom->meshname)].push_back(geom);
  }
  const std::vector<mjsMesh*> meshes = elements_of(spec, mjOBJ_MESH, mjs_asMesh);
  ModelCompiler::Meshes used;
  std::vector<const std::shared_ptr<const VisualMesh>*> slots(meshes.size());
  std::vector<std::function<void()>> jobs;
  for (std::size_t id = 0; id < meshes.size(); ++id) {
    const mjsMesh& mesh = *meshes[id];
    deferred.meshes.push_back({.file = mjs_getString(mesh.file)});
    const auto only_drawn = [&](const mjsGeom* geom) { return is_only_drawn(*geom, spec); };
    if (!is_plain(mesh) || !std::ranges::all_of(users[mjs_getString(mesh.name)], only_drawn))
      continue;
    const auto [slot, is_new] =
        used.try_emplace({deferred.meshes[id].file, std::to_array(mesh.scale)});
    slots[id] = &slot->second;
    if (known.contains(slot->first)) {
      slot->second = known.at(slot->first);
    } else if (is_new) {
      jobs.emplace_back([&entry = *slot] {
        std::optional<VisualMesh> read = read_visual_mesh(entry.first.first, entry.first.second);
        if (read) entry.second = std::make_shared<const VisualMesh>(std::move(*read));
      });
    }
  }
  run_jobs(jobs, threads);

  for (std::size_t id = 0; id < meshes.size(); ++id) {
    if (slots[id] == nullptr || *slots[id] == nullptr) continue;
    deferred.meshes[id].mesh = *slots[id];
    for (mjsGeom* geom : users[mjs_getString(meshes[id]->name)]) {
      replace_by_box(*geom, **slots[id]);
      geom->priority = kStandInPriority + static_cast<int>(id);
    }
    replace_by_tetrahedron(*meshes[id]);
  }
  return used;
}

void defer_textures(mjSpec& spec, Deferred& deferred) {
  for (mjsTexture* texture : elements_of(spec, mjOBJ_TEXTURE, mjs_asTexture)) {
    DeferredTexture& entry = deferred.textures.emplace_back(mjs_getString(texture->file));
    if (!lower_case(entry.file).ends_with(".png") || *mjs_getString(texture->name) == '\0' ||
        texture->builtin != mjBUILTIN_NONE || texture->nchannel != 3 || texture->hflip != 0 ||
        texture->vflip != 0 || texture->gridsize[0] * texture->gridsize[1] != 1) {
      continue;
    }
    const PngSize size = png_size(MappedFile(entry.file).bytes(), entry.file);
    if (texture->type != mjTEXTURE_2D && size.width != size.height) continue;
    entry.size = size;
    mjs_setString(texture->file, "");
    texture->builtin = mjBUILTIN_FLAT;
    texture->width = texture->height = 1;
  }
}

/// A mesh's arrays, wherever they lie.
struct MeshArrays {
  std::span<const float> vertices;
  std::span<const float> normals;
  std::span<const float> texcoords;
  std::span<const int> faces;
  std::span<const int> face_normals;
  std::span<const int> face_texcoords;
};

MeshArrays mesh_arrays(const mjModel& m, int id, const VisualMesh* mesh) {
  if (mesh != nullptr) {
    return {mesh->vertices, mesh->normals,      mesh->texcoords,
            mesh->faces,    mesh->face_normals, mesh->face_texcoords};
  }
  const auto part = [&](const auto* all, const int* address, const int* count, std::size_t width) {
    return std::span(all + width * std::max(address[id], 0), width * count[id]);
  };
  return {part(m.mesh_vert, m.mesh_vertadr, m.mesh_vertnum, 3),
          part(m.mesh_normal, m.mesh_normaladr, m.mesh_normalnum, 3),
          part(m.mesh_texcoord, m.mesh_texcoordadr, m.mesh_texcoordnum, 2),
          part(m.mesh_face, m.mesh_faceadr, m.mesh_facenum, 3),
          part(m.mesh_facenormal, m.mesh_faceadr, m.mesh_facenum, 3),
          part(m.mesh_facetexcoord, m.mesh_faceadr, m.mesh_facenum, 3)};
}

std::size_t texture_bytes(const mjModel& model, int id) {
  return std::size_t{1} * model.tex_height[id] * model.tex_width[id] * model.tex_nchannel[id];
}

/// Gives `frame` the real textures' sizes, and returns a shallow copy with the totals to match.
mjModel measure(mjModel& frame, const Deferred& deferred) {
  std::size_t vertices = 0;
  std::size_t normals = 0;
  std::size_t texcoords = 0;
  std::size_t faces = 0;
  std::size_t texels = 0;
  std::size_t paths = 0;
  for (int id = 0; id < frame.nmesh; ++id) {
    const MeshArrays mesh = mesh_arrays(frame, id, deferred.meshes[id].mesh.get());
    vertices += mesh.vertices.size();
    normals += mesh.normals.size();
    texcoords += mesh.texcoords.size();
    faces += mesh.faces.size();
    if (!deferred.meshes[id].file.empty()) paths += deferred.meshes[id].file.size() + 1;
  }
  for (int id = 0; id < frame.ntex; ++id) {
    const auto& [file, size] = deferred.textures[id];
    if (size.width != 0) {
      frame.tex_height[id] = size.height;
      frame.tex_width[id] = size.width;
    }
    texels += texture_bytes(frame, id);
    if (!file.empty()) paths += file.size() + 1;
  }
  if (std::max({vertices, normals, texcoords, faces, texels}) > INT_MAX) {
    fail("Its meshes or textures take more than the 2 GB that MuJoCo allows. Use fewer objects.");
  }
  mjModel resized = frame;
  resized.nmeshvert = static_cast<int>(vertices / 3);
  resized.nmeshnormal = static_cast<int>(normals / 3);
  resized.nmeshtexcoord = static_cast<int>(texcoords / 2);
  resized.nmeshface = static_cast<int>(faces / 3);
  resized.ntexdata = static_cast<int>(texels);
  resized.npaths = std::max(1, static_cast<int>(paths));
  return resized;
}

void fill_meshes(mjModel& m, const mjModel& frame, const Deferred& deferred) {
  int vertex = 0;
  int normal = 0;
  int texcoord = 0;
  int face = 0;
  for (int id = 0; id < m.nmesh; ++id) {
    const VisualMesh* visual = deferred.meshes[id].mesh.get();
    const MeshArrays mesh = mesh_arrays(frame, id, visual);
    m.mesh_vertadr[id] = vertex;
    m.mesh_normaladr[id] = normal;
    m.mesh_texcoordadr[id] = mesh.texcoords.empty() ? -1 : texcoord;
    m.mesh_faceadr[id] = face;
    const int vertices = m.mesh_vertnum[id] = static_cast<int>(mesh.vertices.size() / 3);
    m.mesh_normalnum[id] = static_cast<int>(mesh.normals.size() / 3);
    m.mesh_texcoordnum[id] = static_cast<int>(mesh.texcoords.size() / 2);
    m.mesh_facenum[id] = static_cast<int>(mesh.faces.size() / 3);
    std::ranges::copy(mesh.vertices, m.mesh_vert + 3 * vertex);
    std::ranges::copy(mesh.normals, m.mesh_normal + 3 * normal);
    std::ranges::copy(mesh.texcoords, m.mesh_texcoord + 2 * texcoord);
    std::ranges::copy(mesh.faces, m.mesh_face + 3 * face);
    std::ranges::copy(mesh.face_normals, m.mesh_facenormal + 3 * face);
    std::ranges::copy(mesh.face_texcoords, m.mesh_facetexcoord + 3 * face);
    if (mesh.face_texcoords.empty())
      std::fill_n(m.mesh_facetexcoord + 3 * face, mesh.faces.size(), 0);
    if (visual == nullptr) {
      std::copy_n(frame.mesh_polymapadr + frame.mesh_vertadr[id], vertices,
                  m.mesh_polymapadr + vertex);
      std::copy_n(frame.mesh_polymapnum + frame.mesh_vertadr[id], vertices,
                  m.mesh_polymapnum + vertex);
    } else {
      std::fill_n(m.mesh_polymapadr + vertex, vertices, 0);
      std::fill_n(m.mesh_polymapnum + vertex, vertices, 0);
      m.mesh_polynum[id] = m.mesh_bvhnum[id] = 0;
      m.mesh_bvhadr[id] = -1;
      std::ranges::copy(visual->position, m.mesh_pos + 3 * id);
      std::ranges::copy(visual->quaternion, m.mesh_quat + 4 * id);
    }
    vertex += vertices;
    normal += m.mesh_normalnum[id];
    texcoord += m.mesh_texcoordnum[id];
    face += m.mesh_facenum[id];
  }
}

void restore_geoms(mjModel& model, const Deferred& deferred) {
  for (int geom = 0; geom < model.ngeom; ++geom) {
    const auto mesh_id = std::int64_t{model.geom_priority[geom]} - kStandInPriority;
    if (mesh_id < 0 || mesh_id >= model.nmesh || !deferred.meshes[mesh_id].mesh) continue;
    const VisualMesh& mesh = *deferred.meshes[mesh_id].mesh;
    model.geom_priority[geom] = 0;
    model.geom_type[geom] = mjGEOM_MESH;
    model.geom_dataid[geom] = static_cast<int>(mesh_id);
    for (int k = 0; k < 3; ++k) {
      model.geom_aabb[6 * geom + k] = (mesh.high[k] + mesh.low[k]) / 2;
      model.geom_aabb[6 * geom + 3 + k] = (mesh.high[k] - mesh.low[k]) / 2;
    }
  }
}

void restore_paths(mjModel& model, const Deferred& deferred) {
  int used = 0;
  const auto add = [&](const std::string& file) {
    if (file.empty()) return -1;
    std::memcpy(model.paths + used, file.c_str(), file.size() + 1);
    return std::exchange(used, used + static_cast<int>(file.size()) + 1);
  };
  for (int id = 0; id < model.nmesh; ++id) model.mesh_pathadr[id] = add(deferred.meshes[id].file);
  for (int id = 0; id < model.ntex; ++id) model.tex_pathadr[id] = add(deferred.textures[id].file);
}

/// The pixels of a texture that is of the same file as `id` of `model`, or null.
const mjtByte* find_pixels(const mjModel& among, int count, const mjModel& model, int id) {
  const std::string_view file = model.paths + model.tex_pathadr[id];
  for (int other = 0; other < count; ++other) {
    if (among.tex_pathadr[other] >= 0 && among.paths + among.tex_pathadr[other] == file &&
        texture_bytes(among, other) == texture_bytes(model, id)) {
      return among.tex_data + among.tex_adr[other];
    }
  }
  return nullptr;
}

void fill_textures(mjModel& model, const mjModel& frame, const Deferred& deferred,
                   const mjModel* earlier, int threads) {
  std::vector<std::pair<const mjtByte*, std::span<mjtByte>>> copies;
  std::multimap<std::size_t, std::function<void()>, std::greater<>> by_size;
  int used = 0;
  for (int id = 0; id < model.ntex; ++id) {
    const std::span<mjtByte> pixels(model.tex_data + used, texture_bytes(model, id));
    model.tex_adr[id] = std::exchange(used, used + static_cast<int>(pixels.size()));
    const DeferredTexture& texture = deferred.textures[id];
    const mjtByte* source = texture.size.width == 0 ? frame.tex_data + frame.tex_adr[id]
                                                    : find_pixels(model, id, model, id);
    if (source == nullptr && earlier != nullptr)
      source = find_pixels(*earlier, earlier->ntex, model, id);
    if (source != nullptr) {
      copies.emplace_back(source, pixels);
    } else {
      by_size.emplace(pixels.size(), [&file = texture.file, pixels] {
        decode_png_into(MappedFile(file).bytes(), file, pixels);
      });
    }
  }
  std::vector<std::function<void()>> jobs;
  for (auto& [size, job] : by_size) jobs.push_back(std::move(job));
  run_jobs(jobs, threads);
  for (const auto& [source, pixels] : copies) std::memcpy(pixels.data(), source, pixels.size());
}

}  // namespace

std::shared_ptr<const mjModel> ModelCompiler::compile(const std::string& mjcf,
                                                      const std::function<void(mjModel&)>& finish) {
  if (latest_ && mjcf == latest_mjcf_) return latest_;
  Deferred deferred;
  const MujocoModel frame = compile_mjcf(mjcf, [&](mjSpec& spec) {
    meshes_ = defer_meshes(spec, meshes_, threads_, deferred);
    defer_textures(spec, deferred);
  });
  MujocoModel model = reallocate_model(*frame, measure(*frame, deferred));
  fill_meshes(*model, *frame, deferred);
  restore_geoms(*model, deferred);
  restore_paths(*model, deferred);
  fill_textures(*model, *frame, deferred, latest_.get(), threads_);
  if (finish) finish(*model);
  latest_mjcf_ = mjcf;
  latest_ = std::move(model);
  return latest_;
}

}  // namespace sinew::libero
