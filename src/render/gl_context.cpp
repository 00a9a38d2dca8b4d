#include "render/gl_context.h"

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/gl.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"

namespace sinew {
namespace {

[[noreturn]] void fail_egl(std::string_view action) {
  fail(
      "Cannot draw cameras: EGL failed to {} (error {:#x}). Use --env.renderer=cpu, unset "
      "__EGL_VENDOR_LIBRARY_DIRS and __EGL_VENDOR_LIBRARY_FILENAMES if they are set, or repair the "
      "environment with ./run build.",
      action, eglGetError());
}

bool has_entry_starting_with(const fs::path& folder, std::string_view prefix) {
  std::error_code error;
  return std::ranges::any_of(fs::directory_iterator(folder, error), [&](const auto& entry) {
    return entry.path().filename().string().starts_with(prefix);
  });
}

bool has_card_device() {
  return has_entry_starting_with("/dev", "nvidia") ||
         has_entry_starting_with("/dev/dri", "renderD");
}

/// Defaults that the user's own variables override. EGL reads them at its first call.
void choose_driver() {
  // libEGL finds Mesa through a list that it does not look for beside itself. A card's driver is
  // listed by the system.
  Dl_info library{};
  if (dladdr(dlsym(RTLD_DEFAULT, "eglGetError"), &library) != 0) {
    const fs::path drivers =
        fs::path(library.dli_fname).parent_path().parent_path() / "share/glvnd/egl_vendor.d";
    std::string folders = drivers.string();
    if (has_card_device()) folders += ":/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d";
    if (fs::is_directory(drivers)) setenv("__EGL_VENDOR_LIBRARY_DIRS", folders.c_str(), 0);
  }
  // Simulations already run one to a core, and a small picture is drawn in less time than it
  // takes to hand it to another thread.
  setenv("LP_NUM_THREADS", "0", 0);
}

/// The first graphics card whose driver starts, if any.
EGLDisplay open_card() {
  const auto list_devices =
      reinterpret_cast<PFNEGLQUERYDEVICESEXTPROC>(eglGetProcAddress("eglQueryDevicesEXT"));
  const auto describe = reinterpret_cast<PFNEGLQUERYDEVICESTRINGEXTPROC>(
      eglGetProcAddress("eglQueryDeviceStringEXT"));
  std::array<EGLDeviceEXT, 64> devices{};
  EGLint count = 0;
  if (!list_devices || !describe ||
      list_devices(devices.size(), devices.data(), &count) != EGL_TRUE) {
    return EGL_NO_DISPLAY;
  }
  for (EGLDeviceEXT device : std::span(devices).first(count)) {
    const char* extensions = describe(device, EGL_EXTENSIONS);
    if (extensions && std::strstr(extensions, "EGL_MESA_device_software")) continue;
    EGLDisplay opened = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, device, nullptr);
    if (opened != EGL_NO_DISPLAY && eglInitialize(opened, nullptr, nullptr) == EGL_TRUE) {
      return opened;
    }
  }
  return EGL_NO_DISPLAY;
}

EGLDisplay open_display() {
  choose_driver();
  EGLDisplay opened = has_card_device() ? open_card() : EGL_NO_DISPLAY;
  if (opened != EGL_NO_DISPLAY) return opened;
  opened = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, EGL_DEFAULT_DISPLAY, nullptr);
  if (opened == EGL_NO_DISPLAY) fail_egl("find a driver that works without a display");
  if (eglInitialize(opened, nullptr, nullptr) != EGL_TRUE) fail_egl("start its driver");
  return opened;
}

/// Open for the life of the process: closing it would end every context, whoever made it.
EGLDisplay display() {
  static EGLDisplay opened = open_display();
  return opened;
}

EGLContext create_context(EGLContext sibling) {
  EGLDisplay opened = display();
  const std::array<EGLint, 5> wanted{EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE,
                                     EGL_OPENGL_BIT, EGL_NONE};
  EGLConfig config = nullptr;
  EGLint count = 0;
  if (eglBindAPI(EGL_OPENGL_API) != EGL_TRUE ||
      eglChooseConfig(opened, wanted.data(), &config, 1, &count) != EGL_TRUE || count == 0) {
    fail_egl("offer desktop OpenGL");
  }
  EGLContext context = eglCreateContext(opened, config, sibling, nullptr);
  if (context == EGL_NO_CONTEXT) fail_egl("create a context");
  return context;
}

}  // namespace

GlContext::GlContext(const GlContext* sibling)
    : handle_(create_context(sibling ? sibling->handle_ : EGL_NO_CONTEXT)) {}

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

bool has_graphics_card() {
  static const bool found = [] {
    if (!has_card_device()) return false;
    try {
      const std::string driver = GlContext().driver();
      return std::ranges::none_of(
          std::array{"llvmpipe", "softpipe", "swrast", "SWR", "Software"},
          [&](const char* software) { return driver.find(software) != std::string::npos; });
    } catch (const Error&) {
      log::info("This machine has a card, but no OpenGL driver for it that starts.");
      return false;
    }
  }();
  return found;
}

}  // namespace sinew
