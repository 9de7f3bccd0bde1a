add_subdirectory(extending)

add_library(example_support STATIC common/command_line.cpp common/dense.cpp common/gpt.cpp)
target_include_directories(example_support PUBLIC .)
target_link_libraries(example_support PUBLIC plait::plait)
if(WIN32)
  target_sources(example_support INTERFACE common/utf8.rc)
endif()

add_executable(train_transformer train_transformer/train_transformer.cpp train_transformer/corpus.cpp)
target_link_libraries(train_transformer PRIVATE example_support)

add_executable(train_cnn train_cnn.cpp)
target_link_libraries(train_cnn PRIVATE example_support)

add_executable(gpt2 gpt2/gpt2.cpp)
target_link_libraries(gpt2 PRIVATE example_support nlohmann_json::nlohmann_json)

find_path(PCRE2_INCLUDE_DIR pcre2.h)
find_library(PCRE2_LIBRARY pcre2-8)
if(PCRE2_INCLUDE_DIR AND PCRE2_LIBRARY)
  add_executable(chat chat/chat.cpp)
  add_executable(lora lora.cpp)
  foreach(program chat lora)
    target_include_directories(${program} SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
    target_link_libraries(${program} PRIVATE example_support nlohmann_json::nlohmann_json ${PCRE2_LIBRARY})
  endforeach()
else()
  message(STATUS "The chat and lora examples are not built, since their tokenizer needs PCRE2 (libpcre2-dev).")
endif()

add_executable(gpt_oss_block gpt_oss_block.cpp)
target_link_libraries(gpt_oss_block PRIVATE example_support)

add_executable(tensor_parallel_mlp tensor_parallel_mlp.cpp)
target_link_libraries(tensor_parallel_mlp PRIVATE example_support)

add_executable(fit_viscosity fit_viscosity.cpp)
target_link_libraries(fit_viscosity PRIVATE example_support)

add_executable(fit_lorenz fit_lorenz.cpp)
target_link_libraries(fit_lorenz PRIVATE example_support)

add_executable(solve_mtx solve_mtx.cpp)
target_link_libraries(solve_mtx PRIVATE example_support)
