#include "base/error.h"
#include "formats/image.h"
#include "formats/png_pixels.h"

namespace sinew {
namespace {

[[noreturn]] void fail_without_codecs() {
  fail("This build cannot read or write pictures. Rebuild with -DSINEW_WITH_IMAGE_CODECS=ON.");
}

}  // namespace

std::string encode_png(const at::Tensor&) { fail_without_codecs(); }
at::Tensor decode_image(std::string_view, std::string_view) { fail_without_codecs(); }
void decode_image_into(std::string_view, std::string_view, std::int64_t, std::span<std::uint8_t>) {
  fail_without_codecs();
}
at::Tensor through_jpeg(const at::Tensor&) { fail_without_codecs(); }
PngSize png_size(std::string_view, std::string_view) { fail_without_codecs(); }
void decode_png_into(std::string_view, std::string_view, std::span<std::uint8_t>) {
  fail_without_codecs();
}

}  // namespace sinew
