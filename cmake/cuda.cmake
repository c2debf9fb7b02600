# align_cuda: the CUDA backend, or its stand-in where there is no nvcc.
add_library(align_cuda OBJECT model/cuda/absent.c)
target_link_libraries(align_cuda PUBLIC align_settings)
