foreach(name flow stereo swin)
  add_executable(example_${name} ${name}.cpp)
endforeach()

add_executable(example_custom_op)
vistape_add_ops(example_custom_op custom_op.cu)

foreach(name flow stereo swin custom_op)
  target_link_libraries(example_${name} PRIVATE vistape::vistape)
  vistape_check_source(example_${name})
endforeach()
