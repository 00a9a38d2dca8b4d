# Refuses a LibTorch that would otherwise fail deep in the build, or when the program starts.

# sinew_has_symbol(RESULT LIBRARY PATTERN) tells whether a name in the library's file matches.
function(sinew_has_symbol result library pattern)
  file(STRINGS ${library} found REGEX ${pattern} LIMIT_COUNT 1)
  string(COMPARE NOTEQUAL "${found}" "" has_it)
  set(${result} ${has_it} PARENT_SCOPE)
endfunction()

# The macros have moved from the second file to the first.
set(TORCH_RELEASE "")
foreach(header torch/headeronly/version.h torch/csrc/api/include/torch/version.h)
  if(NOT TORCH_RELEASE AND EXISTS ${TORCH_INCLUDE_DIR}/${header})
    file(STRINGS ${TORCH_INCLUDE_DIR}/${header} lines REGEX "^#define TORCH_VERSION_(MAJOR|MINOR) ")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
    list(JOIN numbers . TORCH_RELEASE)
  endif()
endforeach()
if(TORCH_RELEASE AND TORCH_RELEASE VERSION_LESS 2.11)
  message(FATAL_ERROR "PyTorch ${TORCH_RELEASE}, in ${TORCH_INCLUDE_DIR}, is too old. Use 2.11 or "
                      "later: for Ascend with CANN 9.1.0, and for Hygon 2.12 with DTK 26.04.")
endif()

sinew_has_symbol(has_cxx11_abi ${C10_LIBRARY} __cxx11)
if(NOT has_cxx11_abi)
  message(FATAL_ERROR "${C10_LIBRARY} was built without the C++11 ABI, which Sinew's other "
                      "libraries use. Take a PyTorch built with _GLIBCXX_USE_CXX11_ABI=1.")
endif()
