#include "device/cuda.h"

#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/error.h"

namespace sinew {
namespace {

using c10::cuda::CUDAStream;
namespace allocator = c10::cuda::CUDACachingAllocator;

/// Compute capabilities, as 10 * major + minor. CUDA 13 has no code for cards before Turing.
constexpr int kTuring = 75;
constexpr int kAmpere = 80;

constexpr auto kAllBlocks = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string why_no_card(cudaError_t status, int driver) {
  if (driver == 0) {
    return "No NVIDIA driver was found. Install one, give the container the card (docker run "
           "--gpus=all), or use --policy.device=cpu.";
  }
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format(
        "The NVIDIA driver is too old: it supports CUDA {}, and this build needs {}. Update the "
        "driver, or use --policy.device=cpu.",
        version_text(driver), version_text(CUDART_VERSION));
  }
  return fmt::format(
      "No NVIDIA card can be used: {}. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use "
      "--policy.device=cpu.",
      cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
}

CardListing list_card(int index) {
  cudaDeviceProp card{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&card, index));
  std::array<char, 32> address{};
  C10_CUDA_CHECK(cudaDeviceGetPCIBusId(address.data(), address.size(), index));
  return {card.name, address.data(), static_cast<std::int64_t>(card.totalGlobalMem)};
}

CardProperties properties_of(c10::DeviceIndex index) {
  cudaDeviceProp card{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&card, index));
  const int capability = (10 * card.major) + card.minor;
  if (capability < kTuring) {
    fail(
        "The card {} is too old: its compute capability is {}.{}, and Sinew needs 7.5. Use another "
        "card, or --policy.device=cpu.",
        std::string(card.name), card.major, card.minor);
  }
  return {.name = card.name, .emulates_bf16 = capability < kAmpere, .has_graphs = true};
}

/// By default cuDNN rounds float32 to TF32, and cuBLAS adds partial products in 16 bits. PyTorch's
/// own variable still asks for TF32.
void keep_float32_exact() {
  at::Context& context = at::globalContext();
  const char* asked = std::getenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE");
  const bool allows_tf32 = asked != nullptr && std::string_view(asked) == "1";
  context.setAllowTF32CuBLAS(allows_tf32);
  context.setAllowTF32CuDNN(allows_tf32);
  context.setAllowBF16ReductionCuBLAS(false);
  context.setAllowFP16ReductionCuBLAS(false);
}

/// Has `follower` wait for the work that `leader` has been given so far.
void order_streams(const CUDAStream& leader, const CUDAStream& follower) {
  c10::cuda::CUDAEvent event;
  event.record(leader);
  event.block(follower);
}

/// Records the current stream's work. A stream that is left recording fails every later call, which
/// would hide the first error, so the recording ends whatever happens.
void capture(at::cuda::CUDAGraph& graph, c10::MempoolId_t pool, const std::function<void()>& work) {
  // Without these, the graph would use a workspace of cuBLAS that LibTorch may free at any time.
  at::cuda::clearCublasWorkspaces();
  const auto forget_workspaces = c10::make_scope_exit([] { at::cuda::clearCublasWorkspaces(); });
  // Other threads, such as a renderer's, may go on using the card.
  graph.capture_begin(pool, cudaStreamCaptureModeThreadLocal);
  try {
    work();
  } catch (...) {
    try {
      graph.capture_end();
    } catch (const c10::Error&) {
      static_cast<void>(cudaGetLastError());
    }
    throw;
  }
  graph.capture_end();
}

class CudaCard final : public Card {
 public:
  CudaCard(c10::DeviceIndex index, CardProperties properties)
      : index_(index),
        properties_(std::move(properties)),
        copy_stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index)),
        record_stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index)) {}

  [[nodiscard]] c10::Device device() const override { return {c10::kCUDA, index_}; }
  [[nodiscard]] const CardProperties& properties() const override { return properties_; }

  [[nodiscard]] std::int64_t free_bytes() const override {
    const c10::cuda::CUDAGuard guard(index_);
    std::size_t unreserved = 0;
    std::size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&unreserved, &total));
    const auto stats = allocator::getDeviceStats(index_);
    return static_cast<std::int64_t>(unreserved) + stats.reserved_bytes[kAllBlocks].current -
           stats.allocated_bytes[kAllBlocks].current;
  }

  [[nodiscard]] std::int64_t peak_bytes() const override {
    return allocator::getDeviceStats(index_).allocated_bytes[kAllBlocks].peak;
  }

  bool restart_peak() override {
    allocator::resetPeakStats(index_);
    return true;
  }

  at::Tensor allocate_pinned(at::IntArrayRef sizes, at::ScalarType type) override {
    return at::empty(sizes, at::TensorOptions(type).pinned_memory(true));
  }

  at::Tensor upload(const at::Tensor& pinned) override {
    const CUDAStream compute = c10::cuda::getCurrentCUDAStream(index_);
    const c10::cuda::CUDAStreamGuard guard(copy_stream_);
    // Memory of the copying stream's own, since queued work may still use what the other has freed.
    at::Tensor copy = at::empty(pinned.sizes(), at::TensorOptions(device()).dtype(pinned.dtype()));
    copy.copy_(pinned, /*non_blocking=*/true);
    order_streams(copy_stream_, compute);
    allocator::recordStream(copy.storage().data_ptr(), compute);
    return copy;
  }

  Fence fence() override {
    const auto event = std::make_shared<c10::cuda::CUDAEvent>();
    event->record(c10::cuda::getCurrentCUDAStream(index_));
    return {.is_passed = [event] { return event->query(); },
            .wait = [event] { event->synchronize(); }};
  }

  Replay record(const std::function<void()>& rehearse, const std::function<void()>& work) override {
    const std::scoped_lock lock(recording_);
    c10::cuda::getCurrentCUDAStream(index_).synchronize();
    // The default stream cannot be recorded.
    const c10::cuda::CUDAStreamGuard guard(record_stream_);
    rehearse();
    record_stream_.synchronize();
    // Graphs allocate from a pool of their own, and so cannot use what the rehearsal has freed.
    allocator::emptyCache();
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    capture(*graph, shared_pool(), work);
    graphs_.push_back(graph);
    return [graph] { graph->replay(); };
  }

 private:
  /// Graphs run one after another, so one pool serves all. It ends with the last of them.
  c10::MempoolId_t shared_pool() {
    std::erase_if(graphs_, [](const auto& graph) { return graph.expired(); });
    const auto living = graphs_.empty() ? nullptr : graphs_.front().lock();
    return living != nullptr ? living->pool() : c10::MempoolId_t{0, 0};
  }

  c10::DeviceIndex index_;
  CardProperties properties_;
  CUDAStream copy_stream_;
  CUDAStream record_stream_;
  std::mutex recording_;
  std::vector<std::weak_ptr<at::cuda::CUDAGraph>> graphs_;
};

class CudaDriver final : public Driver {
 public:
  [[nodiscard]] std::string name() const override { return "cuda"; }

  Inventory inventory() override {
    Inventory found{.versions = {{"CUDA", version_text(CUDART_VERSION)}}};
    int driver = 0;
    static_cast<void>(cudaDriverGetVersion(&driver));
    if (driver != 0) found.versions.emplace_back("the driver's CUDA", version_text(driver));
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess || count == 0) {
      static_cast<void>(cudaGetLastError());
      found.obstacle = why_no_card(status, driver);
      return found;
    }
    for (int index = 0; index < count; ++index) found.cards.push_back(list_card(index));
    return found;
  }

  std::unique_ptr<Card> open(c10::DeviceIndex index) override {
    CardProperties properties = properties_of(index);
    // Python's `import torch` arranges this. It sets the allocators up.
    at::globalContext().lazyInitDevice(c10::kCUDA);
    c10::cuda::set_device(index);
    keep_float32_exact();
    return std::make_unique<CudaCard>(index, std::move(properties));
  }
};

}  // namespace

Driver* built_in_driver() {
  static CudaDriver driver;
  return &driver;
}

}  // namespace sinew
