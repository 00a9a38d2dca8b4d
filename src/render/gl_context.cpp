#include "render/gl_context.h"

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/gl.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "base/files.h"

namespace sinew {
namespace {

[[noreturn]] void fail_egl(std::string_view action) {
  fail(
      "Cannot draw cameras: EGL failed to {} (error {:#x}). Unset __EGL_VENDOR_LIBRARY_DIRS and "
      "__EGL_VENDOR_LIBRARY_FILENAMES if they are set, or repair the environment with ./run build.",
      action, eglGetError());
}

/// Defaults that the user's own variables override. EGL reads them at its first call.
void choose_driver() {
  // libEGL finds Mesa through a list that it does not look for beside itself.
  Dl_info library{};
  if (dladdr(dlsym(RTLD_DEFAULT, "eglGetError"), &library) != 0) {
    const fs::path drivers =
        fs::path(library.dli_fname).parent_path().parent_path() / "share/glvnd/egl_vendor.d";
    if (fs::is_directory(drivers)) setenv("__EGL_VENDOR_LIBRARY_DIRS", drivers.c_str(), 0);
  }
  // Simulations already run one to a core, and a small picture is drawn in less time than it
  // takes to hand it to another thread.
  setenv("LP_NUM_THREADS", "0", 0);
}

EGLDisplay open_display() {
  choose_driver();
  EGLDisplay opened =
      eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, EGL_DEFAULT_DISPLAY, nullptr);
  if (opened == EGL_NO_DISPLAY) fail_egl("find a driver that works without a display");
  if (eglInitialize(opened, nullptr, nullptr) != EGL_TRUE) fail_egl("start its driver");
  return opened;
}

/// Open for the life of the process: closing it would end every context, whoever made it.
EGLDisplay display() {
  static EGLDisplay opened = open_display();
  return opened;
}

EGLContext create_context() {
  EGLDisplay opened = display();
  const std::array<EGLint, 5> wanted{EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE,
                                     EGL_OPENGL_BIT, EGL_NONE};
  EGLConfig config = nullptr;
  EGLint count = 0;
  if (eglBindAPI(EGL_OPENGL_API) != EGL_TRUE ||
      eglChooseConfig(opened, wanted.data(), &config, 1, &count) != EGL_TRUE || count == 0) {
    fail_egl("offer desktop OpenGL");
  }
  EGLContext context = eglCreateContext(opened, config, EGL_NO_CONTEXT, nullptr);
  if (context == EGL_NO_CONTEXT) fail_egl("create a context");
  return context;
}

}  // namespace

GlContext::GlContext() : handle_(create_context()) {}

GlContext::~GlContext() { eglDestroyContext(display(), handle_); }

GlContext::Binding::Binding(const GlContext& context) {
  if (eglBindAPI(EGL_OPENGL_API) != EGL_TRUE ||
      eglMakeCurrent(display(), EGL_NO_SURFACE, EGL_NO_SURFACE, context.handle_) != EGL_TRUE) {
    fail_egl("bind a context");
  }
}

GlContext::Binding::~Binding() {
  eglMakeCurrent(display(), EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
}

std::string GlContext::driver() const {
  const Binding binding(*this);
  const auto get_string =
      reinterpret_cast<decltype(&glGetString)>(eglGetProcAddress("glGetString"));
  const auto text = [&](GLenum name) { return reinterpret_cast<const char*>(get_string(name)); };
  return fmt::format("{}, OpenGL {}", text(GL_RENDERER), text(GL_VERSION));
}

}  // namespace sinew
