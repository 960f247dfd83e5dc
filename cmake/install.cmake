# Each library has its own export file, so that a user of the kernels needs neither gRPC nor CUDA.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/embag)

function(embag_install_component name)
  install(TARGETS embag_${name} ${ARGN} EXPORT embag-${name}
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT embag-${name} NAMESPACE embag:: DESTINATION ${package_dir})
endfunction()

embag_install_component(kernels)
embag_install_component(cuda)
install(DIRECTORY kernels/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/embag/kernels
  FILES_MATCHING REGEX "\\.(h|cuh|inc)$")

if(NOT EMBAG_KERNELS_ONLY)
  embag_install_component(client embag_api embag_proto)
  install(FILES common/api/requests.h common/api/results.h common/api/tensor.h
    common/api/tls_options.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/embag/api)
  install(DIRECTORY client/cpp/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/embag/client
    FILES_MATCHING PATTERN *.h PATTERN internal EXCLUDE)
  install(DIRECTORY proto/embag DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS embag embag-server COMPONENT programs)
endif()

configure_file(cmake/embag-config.cmake.in embag-config.cmake @ONLY)
write_basic_package_version_file(embag-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/embag-config.cmake ${PROJECT_BINARY_DIR}/embag-config-version.cmake
  DESTINATION ${package_dir})
