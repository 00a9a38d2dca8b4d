# With SINEW_TORCH_NPU: the plug-in libsinew_npu.so, which the program finds beside itself.

set(TORCH_NPU_LIBRARY ${SINEW_TORCH_NPU}/lib/libtorch_npu.so)
set(advice "Build it from source as docs/ascend.md says.")
if(NOT EXISTS ${TORCH_NPU_LIBRARY})
  message(FATAL_ERROR "${TORCH_NPU_LIBRARY} does not exist. ${advice}")
endif()
sinew_has_symbol(has_init ${TORCH_NPU_LIBRARY} torch_npu8init_npu)
if(NOT has_init)
  message(FATAL_ERROR "${TORCH_NPU_LIBRARY} lacks init_npu, as the Python package's does. ${advice}")
endif()
sinew_has_symbol(has_cxx11_abi ${TORCH_NPU_LIBRARY} GetCANNVersion.*__cxx11)
sinew_has_symbol(has_hccl ${TORCH_NPU_LIBRARY} c10d_npu16ProcessGroupHCCLC)
if(NOT has_cxx11_abi OR NOT has_hccl)
  message(FATAL_ERROR "${TORCH_NPU_LIBRARY} is too old, or lacks the C++11 ABI. Use release 26.1.0 "
                      "or later, for CANN 9.1.0, with _GLIBCXX_USE_CXX11_ABI=1. ${advice}")
endif()

# CANN's own libraries are left to be found when it is loaded, through libtorch_npu.
function(sinew_ascend_plugin source)
  add_library(sinew_npu MODULE ${source})
  set_target_properties(sinew_npu PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:sinew> CXX_VISIBILITY_PRESET hidden)
  target_include_directories(sinew_npu SYSTEM PRIVATE
    ${SINEW_TORCH_NPU}/include ${SINEW_TORCH_NPU}/include/third_party/acl/inc
    ${SINEW_TORCH_NPU}/include/third_party/hccl/inc ${TORCH_INCLUDE_DIR}/torch/csrc/distributed)
  target_link_libraries(sinew_npu PRIVATE sinew_common ${TORCH_NPU_LIBRARY})
endfunction()
