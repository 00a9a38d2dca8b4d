# `./run test` installs that environment and names it.
add_test(NAME examples WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND sh -c
  [[exec "${SINEW_CLIENT_ENV:-../../build/client-env}/bin/python" -B -s -m unittest -q -b]])
set_tests_properties(examples PROPERTIES ENVIRONMENT
  "SINEW=$<TARGET_FILE:sinew>;PYTHONPATH=../../examples;AWS_EC2_METADATA_DISABLED=true;no_proxy=*")
