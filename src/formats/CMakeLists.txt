sinew_library(formats SOURCES pickle.cpp safetensors.cpp saved_array.cpp USES batch)
target_sources(sinew_formats PRIVATE mapped_tensors.cpp stored_zip.cpp torch_file.cpp)
add_subdirectory(tokenizer)

target_sources(sinew_formats PRIVATE json_numpy.cpp message_builder.cpp)
if(SINEW_WITH_SERVER)
  find_path(MSGPACK_INCLUDE_DIR msgpack.hpp REQUIRED)
  target_include_directories(sinew_formats SYSTEM PRIVATE ${MSGPACK_INCLUDE_DIR})
  target_sources(sinew_formats PRIVATE msgpack.cpp)
else()
  target_sources(sinew_formats PRIVATE msgpack_stub.cpp)
endif()

# Tables, pictures and video. Each library is found by its files, so that nothing else it ships
# with has to be installed.
function(sinew_optional_format option stub)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;HEADERS;LIBRARIES")
  if(NOT ${option})
    target_sources(sinew_formats PRIVATE ${stub})
    return()
  endif()
  target_sources(sinew_formats PRIVATE ${arg_SOURCES})
  foreach(header library IN ZIP_LISTS arg_HEADERS arg_LIBRARIES)
    find_path(${library}_INCLUDE_DIR ${header} REQUIRED)
    find_library(${library}_LIBRARY ${library} REQUIRED)
    target_include_directories(sinew_formats SYSTEM PRIVATE ${${library}_INCLUDE_DIR})
    target_link_libraries(sinew_formats PRIVATE ${${library}_LIBRARY})
  endforeach()
endfunction()

sinew_optional_format(SINEW_WITH_ARROW parquet_stub.cpp
  SOURCES parquet_item_index.cpp parquet_reader.cpp parquet_values.cpp parquet_writer.cpp
  HEADERS parquet/schema.h arrow/buffer.h
  LIBRARIES parquet arrow)
sinew_optional_format(SINEW_WITH_IMAGE_CODECS image_stub.cpp
  SOURCES common_jpeg.cpp image.cpp jpeg_huffman.cpp jpeg_pixels.cpp
  HEADERS png.h turbojpeg.h
  LIBRARIES png turbojpeg)
sinew_optional_format(SINEW_WITH_ZIP zip_stub.cpp SOURCES zip.cpp HEADERS zip.h LIBRARIES zip)
target_sources(sinew_formats PRIVATE tensorboard.cpp tf_example.cpp tfrecord.cpp)
sinew_optional_format(SINEW_WITH_TFRECORD record_codecs_stub.cpp
  SOURCES record_codecs.cpp
  HEADERS crc32c/crc32c.h zlib.h
  LIBRARIES crc32c z)
sinew_optional_format(SINEW_WITH_FFMPEG video_stub.cpp
  SOURCES video_colour.cpp video_cuts.cpp video_decoder.cpp video_ffmpeg.cpp video_index.cpp
          video_writer.cpp
  HEADERS libavformat/avformat.h libavcodec/avcodec.h libswscale/swscale.h libavutil/frame.h
  LIBRARIES avformat avcodec swscale avutil)
