target_sources(sinew_formats PRIVATE
  added_tokens.cpp
  bpe.cpp
  stages.cpp
  tokenizer.cpp
  tokenizer_json.cpp
  utf8.cpp
  word_vocabulary.cpp)

if(SINEW_WITH_PCRE2)
  find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
  find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
  target_sources(sinew_formats PRIVATE pattern.cpp)
  target_include_directories(sinew_formats SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
  target_link_libraries(sinew_formats PRIVATE ${PCRE2_LIBRARY})
else()
  target_sources(sinew_formats PRIVATE no_pcre2.cpp)
endif()

if(SINEW_WITH_SENTENCEPIECE)
  find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)
  find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
  target_sources(sinew_formats PRIVATE sentencepiece.cpp)
  target_include_directories(sinew_formats SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
  target_link_libraries(sinew_formats PRIVATE ${SENTENCEPIECE_LIBRARY})
else()
  target_sources(sinew_formats PRIVATE no_sentencepiece.cpp)
endif()
