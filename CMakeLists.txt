cmake_minimum_required(VERSION 3.25)
project(sinew VERSION 0.1.0 LANGUAGES C CXX)

# The core needs LibTorch and header-only libraries alone. Everything else can be left out.
option(SINEW_WITH_ONEDNN "Matrix products through oneDNN" ON)
option(SINEW_WITH_HIGHWAY "Vector kernels through Highway" ON)
option(SINEW_WITH_ARROW "Parquet tables, and so datasets" ON)
option(SINEW_WITH_FFMPEG "Video decoding and encoding" ON)
option(SINEW_WITH_IMAGE_CODECS "PNG and JPEG pictures" ON)
option(SINEW_WITH_ZIP "ZIP archives: wheels, and the files of torch.save" ON)
option(SINEW_WITH_TFRECORD "RLDS datasets, through crc32c and zlib" ON)
option(SINEW_WITH_MUJOCO "MuJoCo simulators, rendered through EGL" ON)
option(SINEW_WITH_SENTENCEPIECE "SentencePiece tokenizer files" ON)
option(SINEW_WITH_PCRE2 "Tokenizers that split text by a pattern" ON)
option(SINEW_WITH_YAML "Options in YAML files" ON)
option(SINEW_WITH_CURL "Downloads from the Hub, through libcurl and OpenSSL" ON)
option(SINEW_WITH_CUDA "NVIDIA cards; needs nvcc and a LibTorch with CUDA" OFF)
option(SINEW_BUILD_TESTS "Build the tests" ON)

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)
if(SINEW_WITH_CUDA)
  include(cmake/cuda.cmake)
endif()

# From the ground up: a folder may use only those before it. See docs/architecture.md.
set(SINEW_FOLDERS
    base device batch kernels formats storage layers render policies data envs parallel train eval
    report bench cli)
foreach(folder IN LISTS SINEW_FOLDERS)
  add_subdirectory(src/${folder})
endforeach()

if(SINEW_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
