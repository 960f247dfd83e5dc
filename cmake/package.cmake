# The Debian package, which `cpack` makes. It has three install components: `programs`, `licenses`
# and `service`. scripts/build-wheels uses the first two. A plain install leaves out the last two.

# The licenses of the code that is compiled into the programs, as Debian ships them.
set(licenses DESTINATION share/doc/embag/licenses COMPONENT licenses EXCLUDE_FROM_ALL)
foreach(package libcli11-dev libgrpc-dev nlohmann-json3-dev)
  install(FILES /usr/share/doc/${package}/copyright RENAME ${package} ${licenses})
endforeach()
if(EMBAG_CUDA)
  # NVIDIA's installer, its Python packages and its Debian packages each have their own place.
  set(toolkit ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT})
  file(GLOB folders ${toolkit}/dist-info/nvidia_cuda_runtime-*/licenses /usr/share/doc/cuda-cudart-*)
  find_file(EMBAG_CUDA_LICENSE NAMES EULA.txt License.txt copyright PATHS ${toolkit} ${folders}
    NO_DEFAULT_PATH DOC "The license of the CUDA runtime, which the packages include")
  install(FILES ${EMBAG_CUDA_LICENSE} RENAME cuda-runtime ${licenses})
endif()

set(deb ${PROJECT_SOURCE_DIR}/deploy/package/deb)
set(service COMPONENT service EXCLUDE_FROM_ALL)
install(FILES ${deb}/embag-server.service DESTINATION lib/systemd/system ${service})
install(FILES ${deb}/embag-server.default DESTINATION /etc/default RENAME embag-server ${service})
# Without this tool, CPack would only warn, and make a package that depends on no library.
install(CODE [[find_program(shlibdeps dpkg-shlibdeps)
  if(NOT shlibdeps)
    message(FATAL_ERROR "cpack needs dpkg-shlibdeps; install the packages dpkg-dev and file")
  endif()]] ${service})

set(CPACK_GENERATOR DEB)
foreach(component programs licenses service)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} embag ${component} /)
endforeach()
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The embag project" CACHE STRING "The Debian package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "gRPC service for embedding lookups")
set(CPACK_PACKAGE_DESCRIPTION
  "embag-server keeps embedding tables in memory and serves batched, pooled
lookups. This package has the server, the embag command and a systemd unit.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)  # For useradd, in postinst.
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${deb}/conffiles ${deb}/postinst ${deb}/prerm ${deb}/postrm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
