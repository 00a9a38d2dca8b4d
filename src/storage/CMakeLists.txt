sinew_library(storage
  SOURCES cached_repository.cpp hub.cpp hub_cache.cpp hub_client.cpp
          hub_download.cpp hub_repository.cpp locate.cpp mirror.cpp mirror_files.cpp wheel.cpp
          bucket_copy.cpp object_url.cpp run_layout.cpp store_options.cpp sync.cpp sync_ledger.cpp
          s3/client.cpp s3/credentials.cpp s3/diagnosis.cpp s3/digest.cpp s3/download.cpp
          s3/endpoint.cpp s3/partial_file.cpp s3/store.cpp s3/upload.cpp
  USES base formats)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(sinew_storage SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

if(SINEW_WITH_CURL)
  find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)
  find_library(CURL_LIBRARY curl REQUIRED)
  find_path(CRYPTO_INCLUDE_DIR openssl/evp.h REQUIRED)
  find_library(CRYPTO_LIBRARY crypto REQUIRED)
  target_sources(sinew_storage PRIVATE checksum.cpp http.cpp websocket.cpp)
  target_include_directories(sinew_storage SYSTEM PRIVATE ${CURL_INCLUDE_DIR} ${CRYPTO_INCLUDE_DIR})
  target_link_libraries(sinew_storage PRIVATE ${CURL_LIBRARY} ${CRYPTO_LIBRARY})
else()
  target_sources(sinew_storage PRIVATE no_curl.cpp)
endif()

if(SINEW_WITH_S3)
  if(NOT SINEW_WITH_CURL)
    message(FATAL_ERROR "SINEW_WITH_S3 needs SINEW_WITH_CURL. Turn both on, or both off.")
  endif()
  find_path(AWS_INCLUDE_DIR aws/core/Aws.h REQUIRED)
  target_sources(sinew_storage PRIVATE s3/sdk.cpp)
  target_include_directories(sinew_storage SYSTEM PRIVATE ${AWS_INCLUDE_DIR})
  foreach(part aws-cpp-sdk-core aws-cpp-sdk-identity-management aws-crt-cpp aws-c-common)
    find_library(${part}_LIBRARY ${part} REQUIRED)
    list(APPEND aws_libraries ${${part}_LIBRARY})
  endforeach()
  target_link_libraries(sinew_storage PRIVATE ${aws_libraries})
  set(SINEW_S3_LIBRARIES ${aws_libraries} ${CURL_LIBRARY} ${CRYPTO_LIBRARY} PARENT_SCOPE)
else()
  target_sources(sinew_storage PRIVATE s3/no_sdk.cpp)
endif()
