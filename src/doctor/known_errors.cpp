#include "doctor/known_errors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace sinew::doctor {
namespace {

struct AclCause {
  /// Separated by spaces.
  std::string_view codes;
  std::string_view advice;
};

/// The codes' meanings are those of torch_npu's NPUErrorCodes.h and CANN's op_errno.h.
constexpr auto kAclCauses = std::to_array<AclCause>({
    {"500001 500002",
     "stands for any failure inside CANN. Common causes are an operator that this chip lacks, a "
     "kernels package for another chip or release, and Python packages that CANN's compiler misses "
     "(decorator, attrs, psutil, scipy, sympy)."},
    {"100024 161002 200001 200006 207000 100026",
     "means that this chip or CANN release has no such operator, or not for this type. Try "
     "another --precision, or a later CANN."},
    {"561000 561002 561003 561103",
     "usually means that CANN found no binary for the operator. Install the kernels (ops) package "
     "of this very chip and CANN release."},
    {"148049 100039",
     "means that CANN's folders are not set up, or that its stub libraries were loaded. Source "
     "the toolkit's set_env.sh, and keep `stub` and `devlib` folders out of LD_LIBRARY_PATH."},
    {"107001 200002",
     "means that there is no card of that number. Within a container, and under "
     "ASCEND_RT_VISIBLE_DEVICES, cards count from 0."},
    {"107002 100001",
     "means that the card was never started in this thread, often after an earlier error."},
    {"200000 207001 207005 207018",
     "means that the card's memory has run out. See in `npu-smi info` who else holds it."},
    {"207006", "means that this user may not use the card. Join the group of /dev/davinci0."},
    {"207004 507008 507033 507899 500004",
     "means that the driver did not provide the card. Check that `npu-smi info` works here, that "
     "no other container holds the card, and that driver and firmware suit this CANN."},
    {"507011 507014 507015 507017 507018 507034 507035",
     "means that an operator faulted or timed out on the chip. Set ASCEND_LAUNCH_BLOCKING=1 to "
     "see which, and try another card to tell the hardware from CANN."},
});
constexpr std::string_view kAclLogs = "CANN's own account is in ~/ascend/log/debug/plog.";

struct Symptom {
  /// Any of these in a message. The second may be empty.
  std::array<std::string_view, 2> phrases;
  std::string_view name;
  std::string_view advice;
};

/// The first that matches counts, so causes come before the errors that they lead to.
constexpr auto kSymptoms = std::to_array<Symptom>({
    {{"undefined symbol"},
     "an undefined symbol",
     "An undefined symbol means that a library was built against another release of PyTorch or "
     "of the vendor's toolkit than the one loaded, or with another C++ ABI. Build both against "
     "the same, and look for a second copy in LD_LIBRARY_PATH."},
    {{"GLIBCXX_3", "CXXABI_1"},
     "a libstdc++ that is too old",
     "An older libstdc++ was loaded than a library needs. Take its folder out of LD_LIBRARY_PATH."},
    {{"cannot open shared object file"},
     "a missing library",
     "The loader did not find a library. Check its path, source the toolkit's script (CANN's "
     "set_env.sh, DTK's env.sh), and in a container mount the driver's libraries."},
    {{"EI0006", "EI0002"},
     "an HCCL timeout",
     "One rank waited in vain for another. Look for an earlier error on that rank, check the "
     "cards' links with hccn_tool, and raise HCCL_CONNECT_TIMEOUT or HCCL_EXEC_TIMEOUT."},
    {{"EJ0001", "EJ0003"},
     "HCCL's failure to start",
     "An earlier job may still hold the cards or HCCL's port. End it and wait ten seconds, or "
     "choose other ports with HCCL_IF_BASE_PORT."},
    {{"driver version is insufficient", "driver on your system is too old"},
     "a driver that is too old",
     "The card's driver is older than this build's runtime. Update it, or build against an older "
     "PyTorch."},
    {{"unsupported display driver / cuda driver combination",
      "forward compatibility was attempted"},
     "a mismatch within NVIDIA's driver",
     "The kernel's module and libcuda differ in version. Reboot after a driver update, and in a "
     "container take CUDA's `compat` folder out of LD_LIBRARY_PATH."},
    {{"system not yet initialized"},
     "CUDA error 802",
     "On a host with NVSwitch, nvidia-fabricmanager must run, in the driver's own version."},
    {{"hipErrorNoBinaryForGpu", "HIP error: invalid device function"},
     "no code for this card",
     "This PyTorch was not compiled for the card's architecture (see `rocminfo`). Use one that "
     "was; on Hygon's cards, only Hygon's own."},
    {{"TensileLibrary"},
     "rocBLAS's lack of kernels",
     "rocBLAS has no kernels for this card. Install a ROCm or DTK release that lists it."},
    {{"HSA_STATUS_ERROR", "Memory access fault by GPU"},
     "a fault in ROCm's runtime",
     "Check that the kernel's driver suits this ROCm or DTK, and unset HSA_OVERRIDE_GFX_VERSION."},
    {{"no kernel image is available"},
     "no code for this card",
     "PyTorch or Sinew was not compiled for this card's architecture. Build on this host, against "
     "a PyTorch that supports the card."},
    {{"busy or unavailable"},
     "a busy card",
     "The card is in exclusive mode, and another process holds it. See `nvidia-smi`."},
    {{"uncorrectable ECC error"},
     "an ECC error",
     "The card's memory is faulty. Use another card, and tell the cluster's operators."},
    {{"illegal memory access", "unspecified launch failure"},
     "an illegal memory access",
     "A kernel left its memory, and later errors follow from that one. If --opt.all=false cures "
     "it, report it to Sinew; if another card does, the card is at fault."},
    {{"out of memory", "CUBLAS_STATUS_ALLOC_FAILED"},
     "a lack of memory",
     "The checks need little memory, so something else holds it. Look for other processes."},
    {{"CUDNN_STATUS_", "cuDNN version incompatibility"},
     "a cuDNN error",
     "Often a second cuDNN in LD_LIBRARY_PATH hides the one that PyTorch came with."},
    {{"Duplicate GPU detected"},
     "two ranks on one card",
     "Each rank needs a card of its own. Check the variables that make cards visible."},
    {{"ncclSystemError", "unhandled system error"},
     "an NCCL system error",
     "Usually /dev/shm is too small (--shm-size=8g), or NCCL chose the wrong network interface "
     "(NCCL_SOCKET_IFNAME). NCCL_DEBUG=INFO tells which."},
    {{"ncclUnhandledCudaError", "unhandled cuda error"},
     "a CUDA error inside NCCL",
     "Run with NCCL_DEBUG=INFO. If NCCL_P2P_DISABLE=1 cures it, the direct link between the cards "
     "is at fault."},
    {{"Illegal instruction"},
     "an illegal instruction",
     "A library was compiled for a newer CPU than this. Build on this host."},
    {{"signal 9 "},
     "signal 9",
     "The process was killed from outside, most likely for lack of memory."},
});

bool mentions(std::string_view text, std::string_view phrase) {
  return !phrase.empty() && text.find(phrase) != std::string_view::npos;
}

/// The six digits that follow "error code" within a few characters, or "".
std::string_view acl_code_in(std::string_view text) {
  constexpr std::string_view kLead = "error code";
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::size_t kLongestGap = 6;
  for (std::size_t at = text.find(kLead); at != std::string_view::npos; at = text.find(kLead)) {
    text.remove_prefix(at + kLead.size());
    const std::size_t first = text.find_first_of(kDigits);
    if (first > kLongestGap) continue;
    const std::string_view code =
        text.substr(first, text.find_first_not_of(kDigits, first) - first);
    if (code.size() == 6) return code;
  }
  return {};
}

}  // namespace

std::optional<KnownError> recognise_error(std::string_view text) {
  if (const std::string_view code = acl_code_in(text); !code.empty()) {
    const auto* cause = std::ranges::find_if(
        kAclCauses, [&](const AclCause& each) { return mentions(each.codes, code); });
    const std::string name = fmt::format("ACL error {}", code);
    if (cause == kAclCauses.end()) return KnownError{name, std::string(kAclLogs)};
    return KnownError{name, fmt::format("{} {} {}", name, cause->advice, kAclLogs)};
  }
  for (const Symptom& symptom : kSymptoms) {
    if (mentions(text, symptom.phrases[0]) || mentions(text, symptom.phrases[1])) {
      return KnownError{std::string(symptom.name), std::string(symptom.advice)};
    }
  }
  return std::nullopt;
}

std::optional<KnownCard> recognise_inference_card(std::string_view name) {
  constexpr std::string_view kAdvice =
      "Train on another card, such as an Atlas A2 (910B), and run the checkpoint on this one with "
      "--precision=fp16.";
  if (mentions(name, "310P")) {
    return KnownCard{"this is an Atlas 300I Duo, an inference card, or another with its 310P chip",
                     kAdvice};
  }
  if (mentions(name, "Ascend310")) {
    return KnownCard{"this is an Ascend 310, an inference chip", kAdvice};
  }
  return std::nullopt;
}

}  // namespace sinew::doctor
