#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "layers/block.h"
#include "policies/act/attention.h"
#include "policies/act/config.h"

/// Tokens are float32 [B, T, width], and positions [T, width]. Where a call takes `rows`, only so
/// many of the first tokens come back, and what only the others need is not computed.
namespace sinew::act {

/// How a stack's matrices start: as `nn.Linear` leaves them, or with Glorot's deviation.
enum class Start : std::uint8_t { kDefault, kGlorot };

/// A projection with `nn.Linear`'s own starting values.
LinearOptions default_linear(std::int64_t inputs);

class Norm {
 public:
  Norm(const Scope& scope, std::int64_t width);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  const Parameter* weight_;
  const Parameter* bias_;
};

class FeedForward {
 public:
  FeedForward(const Scope& scope, const Architecture& sizes, Start start);
  at::Tensor operator()(const at::Tensor& x, const Dropout& dropout) const;

 private:
  bool uses_gelu_;
  Linear widen_;
  Linear narrow_;
};

class EncoderLayer : public NamedBlock {
 public:
  EncoderLayer(const Scope& scope, const Architecture& sizes, Start start);
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const at::Tensor& positions,
                                   const at::Tensor& valid, std::int64_t rows,
                                   const Dropout& dropout) const;

 private:
  bool pre_norm_;
  Attention attention_;
  FeedForward feed_forward_;
  Norm norm1_;
  Norm norm2_;
};

class Encoder {
 public:
  Encoder(const Scope& scope, const Architecture& sizes, std::int64_t depth, Start start);
  /// `valid` is as in `Memory`.
  at::Tensor operator()(at::Tensor x, const at::Tensor& positions, const at::Tensor& valid,
                        std::int64_t rows, const Dropout& dropout) const;

 private:
  std::vector<EncoderLayer> layers_;
  std::optional<Norm> norm_;
};

class DecoderLayer : public NamedBlock {
 public:
  DecoderLayer(const Scope& scope, const Architecture& sizes);
  /// Without dropout, an x of [1, 1, width] stands for that token in every place.
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const at::Tensor& positions,
                                   const Memory& memory, std::int64_t rows,
                                   const Dropout& dropout) const;

 private:
  bool pre_norm_;
  Attention self_attention_;
  Attention cross_attention_;
  FeedForward feed_forward_;
  Norm norm1_;
  Norm norm2_;
  Norm norm3_;
};

/// Its input tokens are zeros, one for each position.
class Decoder {
 public:
  Decoder(const Scope& scope, const Architecture& sizes);
  at::Tensor operator()(const at::Tensor& positions, const Memory& memory, std::int64_t rows,
                        const Dropout& dropout) const;

 private:
  std::vector<DecoderLayer> layers_;
  Norm norm_;
};

}  // namespace sinew::act
