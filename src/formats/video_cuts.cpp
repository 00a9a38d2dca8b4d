// Where a video can be cut without decoding it.

#include <algorithm>
#include <array>

#include "formats/video_ffmpeg.h"
#include "formats/video_reader.h"

namespace sinew {
namespace {

bool has_nal_units(const AVCodecParameters& parameters) {
  return parameters.codec_id == AV_CODEC_ID_H264 || parameters.codec_id == AV_CODEC_ID_HEVC;
}

/// Whether a key frame resets the decoder. H.264 and HEVC also have key frames that are only good
/// for seeking, and that go wrong when they follow another stream's frames.
bool resets_decoder(const AVCodecParameters& parameters, const ffmpeg::InputFile& input,
                    std::int64_t offset, std::int64_t size) {
  if (!has_nal_units(parameters)) return true;
  const bool is_h264 = parameters.codec_id == AV_CODEC_ID_H264;
  const int place = is_h264 ? 4 : 21;
  if (parameters.extradata_size <= place) return false;
  const int length_bytes = 1 + (parameters.extradata[place] % 4);
  for (const std::int64_t end = offset + size; offset < end;) {
    std::array<std::uint8_t, 5> head{};
    if (input.read(offset, length_bytes + 1, head.data()) != length_bytes + 1) return false;
    const int type = is_h264 ? head[length_bytes] % 32 : head[length_bytes] / 2 % 64;
    // The first slice tells: IDR for H.264, and BLA or IDR for HEVC.
    if (is_h264 && type <= 5) return type == 5;
    if (!is_h264 && type < 32) return type >= 16 && type <= 20;
    std::int64_t length = 0;
    for (int i = 0; i < length_bytes; ++i) length = (256 * length) + head[i];
    offset += length_bytes + length;
  }
  return false;
}

}  // namespace

FrameRange VideoFile::self_contained(FrameRange wanted) const {
  // Whether the first so many packets are the first so many frames.
  const auto is_seam = [&](std::int64_t at) {
    const auto before = std::span(frames_).first(at).last(std::min(at, reorder_depth_));
    return std::ranges::all_of(before, [&](const Frame& frame) { return frame.packet < at; });
  };
  const ffmpeg::InputFile input(path_);
  const auto may_start = [&](std::int64_t at) {
    const Packet& packet = packets_[at];
    return packet.key && packet.frame == at && is_seam(at) &&
           resets_decoder(*parameters_, input, packet.offset, packet.size);
  };
  // A packet of AV1 may also hold pictures that are shown later in its group.
  const auto may_end = [&](std::int64_t at) {
    return (has_nal_units(*parameters_) || packets_[at].key || packets_[at - 1].key) && is_seam(at);
  };
  while (wanted.first > 0 && !may_start(wanted.first)) --wanted.first;
  while (wanted.end < frame_count() && !may_end(wanted.end)) ++wanted.end;
  return wanted;
}

}  // namespace sinew
