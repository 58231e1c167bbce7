// One module serves every model: a ModelSpec reaches the kernels as data, not as compile flags.
// Compile with --fmad=false, so that the arithmetic rounds as the NumPy reference's does.
#include "preprocess.cu"
#include "decode.cu"
#include "nms.cu"
