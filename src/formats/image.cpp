#include "formats/image.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <png.h>
#include <turbojpeg.h>

#include <cstring>
#include <functional>
#include <vector>

#include "base/error.h"
#include "base/speedups.h"
#include "formats/common_jpeg.h"
#include "formats/png_pixels.h"

namespace sinew {
namespace {

/// zlib's Z_RLE, which after PNG's filters compresses nearly as well as its default, and faster.
constexpr int kRunLengthStrategy = 3;

[[noreturn]] void fail_damaged_picture(std::string_view source, std::string_view cause) {
  fail("{} is a damaged picture ({}). Download or copy it again.", source, cause);
}

void check_picture_size(std::int64_t height, std::int64_t width, std::string_view source) {
  if (height > kMaxPictureSide || width > kMaxPictureSide) {
    fail("{} is {}x{} pixels, but the longest side that Sinew reads is {}.", source, width, height,
         kMaxPictureSide);
  }
}

/// libpng asks that its error handler does not return; an exception unwinds it like its longjmp.
[[noreturn]] void on_png_error(png_structp png, png_const_charp message) {
  fail_damaged_picture(*static_cast<const std::string_view*>(png_get_error_ptr(png)), message);
}

void on_png_warning(png_structp /*png*/, png_const_charp /*message*/) {}

/// `allocate` gives room for the pixels, or null to leave them unread.
void read_png(std::string_view bytes, std::string_view source,
              const std::function<std::uint8_t*(PngSize)>& allocate) {
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, &source, on_png_error, on_png_warning);
  png_infop info = png_create_info_struct(png);
  const auto cleanup = c10::make_scope_exit([&] { png_destroy_read_struct(&png, &info, nullptr); });
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, [](png_structp reader, png_bytep data, std::size_t size) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(reader));
    if (size > rest.size()) png_error(reader, "it is truncated");
    std::memcpy(data, rest.data(), size);
    rest.remove_prefix(size);
  });
  png_read_info(png, info);
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);

  const PngSize size{.height = static_cast<int>(png_get_image_height(png, info)),
                     .width = static_cast<int>(png_get_image_width(png, info))};
  check_picture_size(size.height, size.width, source);
  const std::size_t row_bytes = png_get_rowbytes(png, info);
  if (std::cmp_not_equal(row_bytes, 3 * size.width)) {
    fail_damaged_picture(source, "its pixels are not RGB");
  }
  std::uint8_t* pixels = allocate(size);
  if (pixels == nullptr) return;
  std::vector<png_bytep> rows(size.height);
  for (std::size_t y = 0; y < rows.size(); ++y) rows[y] = pixels + (y * row_bytes);
  png_read_image(png, rows.data());
}

void read_jpeg(std::string_view bytes, std::string_view source, const PixelRoom& room) {
  const auto checked_room = [&](std::int64_t height, std::int64_t width) {
    check_picture_size(height, width, source);
    return room(height, width);
  };
  if (enabled(Speedup::kOwnJpeg) && decode_common_jpeg(bytes, checked_room)) {
    note_applied(Speedup::kOwnJpeg);
    return;
  }
  const std::unique_ptr<void, decltype(&tj3Destroy)> handle(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  if (!handle) throw std::bad_alloc();
  void* decoder = handle.get();
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  const auto check = [&](int status) {
    if (status == 0) return;
    // Cameras often leave harmless stray bytes between markers, but lost pixels are an error.
    const std::string_view cause = tj3GetErrorStr(decoder);
    if (tj3GetErrorCode(decoder) == TJERR_FATAL ||
        cause.find("extraneous") == std::string_view::npos) {
      fail_damaged_picture(source, cause);
    }
  };
  check(tj3DecompressHeader(decoder, data, bytes.size()));
  const int height = tj3Get(decoder, TJPARAM_JPEGHEIGHT);
  if (height <= 0) fail_damaged_picture(source, "it holds no pixels");
  std::uint8_t* pixels = checked_room(height, tj3Get(decoder, TJPARAM_JPEGWIDTH));
  check(tj3Decompress8(decoder, data, bytes.size(), pixels, 0, TJPF_RGB));
}

void read_picture(std::string_view bytes, std::string_view source, const PixelRoom& room) {
  if (bytes.starts_with("\x89PNG")) {
    read_png(bytes, source, [&](PngSize size) { return room(size.height, size.width); });
  } else if (bytes.starts_with("\xFF\xD8")) {
    read_jpeg(bytes, source, room);
  } else if (bytes.empty()) {
    fail("{} is empty: the picture was never embedded.", source);
  } else {
    fail("{} is neither a PNG nor a JPEG picture. Convert it to one of those.", source);
  }
}

}  // namespace

std::string encode_png(const at::Tensor& picture) {
  if (picture.scalar_type() != at::kByte || picture.dim() != 3 || picture.size(2) != 3 ||
      picture.numel() == 0) {
    fail("A picture must be uint8 [height, width, 3], but this is {} {}.",
         c10::toString(picture.scalar_type()), picture.sizes().vec());
  }
  const at::Tensor pixels = picture.contiguous();
  std::string_view source = "The PNG being written";
  png_structp png =
      png_create_write_struct(PNG_LIBPNG_VER_STRING, &source, on_png_error, on_png_warning);
  png_infop info = png_create_info_struct(png);
  const auto cleanup = c10::make_scope_exit([&] { png_destroy_write_struct(&png, &info); });
  if (info == nullptr) throw std::bad_alloc();

  std::string bytes;
  const auto append = [](png_structp writer, png_bytep data, std::size_t size) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(reinterpret_cast<char*>(data), size);
  };
  png_set_write_fn(png, &bytes, append, [](png_structp) {});
  png_set_IHDR(png, info, pixels.size(1), pixels.size(0), 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_UP);
  png_set_compression_strategy(png, kRunLengthStrategy);
  png_set_compression_mem_level(png, 6);
  png_write_info(png, info);
  for (std::int64_t y = 0; y < pixels.size(0); ++y) {
    png_write_row(png, pixels.const_data_ptr<std::uint8_t>() + (y * pixels.size(1) * 3));
  }
  png_write_end(png, info);
  return bytes;
}

at::Tensor through_jpeg(const at::Tensor& picture) {
  using Codec = std::unique_ptr<void, decltype(&tj3Destroy)>;
  const Codec encoder(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  const Codec decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  if (!encoder || !decoder) throw std::bad_alloc();
  tj3Set(encoder.get(), TJPARAM_QUALITY, 95);
  tj3Set(encoder.get(), TJPARAM_SUBSAMP, TJSAMP_420);
  tj3Set(decoder.get(), TJPARAM_FASTDCT, 1);
  at::Tensor pixels = picture.clone(at::MemoryFormat::Contiguous);
  auto* levels = pixels.mutable_data_ptr<std::uint8_t>();
  unsigned char* bytes = nullptr;
  std::size_t size = 0;
  const auto cleanup = c10::make_scope_exit([&] { tj3Free(bytes); });
  const auto check = [](const Codec& codec, int status) {
    if (status != 0) fail("A picture did not pass through JPEG: {}", tj3GetErrorStr(codec.get()));
  };
  check(encoder, tj3Compress8(encoder.get(), levels, static_cast<int>(pixels.size(1)), 0,
                              static_cast<int>(pixels.size(0)), TJPF_RGB, &bytes, &size));
  check(decoder, tj3Decompress8(decoder.get(), bytes, size, levels, 0, TJPF_RGB));
  return pixels;
}

PngSize png_size(std::string_view bytes, std::string_view source) {
  PngSize found;
  read_png(bytes, source, [&](PngSize size) {
    found = size;
    return nullptr;
  });
  return found;
}

void decode_png_into(std::string_view bytes, std::string_view source,
                     std::span<std::uint8_t> pixels) {
  read_png(bytes, source, [&](PngSize size) {
    if (pixels.size() != std::size_t{3} * size.height * size.width) {
      fail("{} has changed its size while it was being read.", source);
    }
    return pixels.data();
  });
}

at::Tensor decode_image(std::string_view bytes, std::string_view source) {
  at::Tensor picture;
  read_picture(bytes, source, [&](std::int64_t height, std::int64_t width) {
    picture = at::empty({height, width, 3}, at::kByte);
    return picture.mutable_data_ptr<std::uint8_t>();
  });
  return picture;
}

void decode_image_into(std::string_view bytes, std::string_view source, std::int64_t height,
                       std::span<std::uint8_t> pixels) {
  read_picture(bytes, source, [&](std::int64_t own_height, std::int64_t own_width) {
    if (own_height != height || own_height * own_width * 3 != std::ssize(pixels)) {
      fail(
          "{} is {}x{} pixels, but the camera's are {}x{}. Leave that episode out with "
          "--dataset.episodes.",
          source, own_width, own_height, std::ssize(pixels) / 3 / height, height);
    }
    return pixels.data();
  });
}

}  // namespace sinew
