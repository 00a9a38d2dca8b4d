#pragma once

#include <string>

namespace sinew {

/// An OpenGL context that needs no window and no display server.
class GlContext {
 public:
  GlContext() : GlContext(nullptr) {}
  /// Shares textures with `sibling`, if there is one.
  explicit GlContext(const GlContext* sibling);
  ~GlContext();
  GlContext(const GlContext&) = delete;
  GlContext& operator=(const GlContext&) = delete;

  /// Directs this thread's OpenGL calls to a context while it lives. Only one thread at a time may
  /// hold a context, but it need not be the same one each time.
  class Binding {
   public:
    explicit Binding(const GlContext& context);
    ~Binding();
    Binding(const Binding&) = delete;
    Binding& operator=(const Binding&) = delete;
  };

  /// The driver and its version, in its own words.
  [[nodiscard]] std::string driver() const;

 private:
  void* handle_;
};

/// Whether OpenGL works here and draws on a graphics card. Without one, no driver is loaded.
bool has_graphics_card();

}  // namespace sinew
